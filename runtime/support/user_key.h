// The user's key, in ~/.tutti/key: the secret where nothing else gives one. Any thread may call.
#pragma once

#include <string>
#include <string_view>

#include "support/settings.h"

namespace tutti {

// Makes the file where there is none. Processes that race to do so, on any hosts that share the home, all get the same
// text. Throws where the file cannot be made, or where another user could know it.
std::string user_key();

bool has_user_key();

// Begins a secret that a front end passes over the network unencrypted. The bindings spell it too.
inline constexpr std::string_view exposed_secret_prefix = "exposed-";

// Whether the job encrypts, and `secret` would not keep an eavesdropper out.
inline bool is_unfit_for_encryption(std::string_view secret, const Settings& settings) {
  return settings.flag("TUTTI_ENCRYPT") &&
         (secret.empty() || settings.flag("TUTTI_SECRET_EXPOSED") || secret.starts_with(exposed_secret_prefix));
}

}  // namespace tutti
