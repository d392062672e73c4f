// Nobody gets into a tracker or reducer beyond loopback without a secret. Where none is given, the user's key is it.
// Nor does a client trust a server on another host that proves no secret.
#pragma once

#include <string>

#include "peers/endpoints.h"
#include "support/user_key.h"

namespace tutti {

inline constexpr const char* remedy_without_secret =
    "TUTTI_SECRET is unset here, and the key file ~/.tutti/key stands in only where hosts share a home. Give every "
    "process of the job the same TUTTI_SECRET, or copy that file to all hosts.";

// For the server. Empty where every process of this host may come.
inline std::string secret_to_demand(const std::string& given, const Post& post) {
  return given.empty() && !post.is_loopback ? user_key() : given;
}

}  // namespace tutti
