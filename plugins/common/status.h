// How a plugin's failures reach the runtime: they are thrown, and each function of its table turns them into a status
// and this thread's last error. Like the plugins, this folder sees only net.h and the owner of descriptors.
#pragma once

#include <tutti/net.h>

#include <cstdio>
#include <stdexcept>
#include <string>
#include <system_error>
#include <type_traits>

#include "../../runtime/support/standard_descriptors.h"

namespace tutti::plugin {

using Descriptor = DescriptorOwner<>;

// A sentence without its full stop. Becomes TUTTI_NET_ERROR, or TUTTI_NET_CLOSED where the peer has gone.
struct Failure : std::runtime_error {
  explicit Failure(const std::string& sentence, bool peer_gone = false)
      : std::runtime_error(sentence), is_peer_gone(peer_gone) {}
  bool is_peer_gone;
};

struct PeerGone : Failure {
  explicit PeerGone(const std::string& sentence) : Failure(sentence, true) {}
};

inline std::string errno_text(int error) {
  return std::generic_category().message(error) +
         (error == EBADF ? " (this process has closed a descriptor that Tutti uses)" : "");
}

inline void note(const tutti_net_host_t& host, const std::string& line,
                 tutti_net_log_level_t level = TUTTI_NET_LOG_INFO) {
  if (host.log != nullptr) host.log(host.user, level, line.c_str());
}

// Not a std::string: a thread-local destructor would keep the plugin from being unloaded.
inline thread_local char last_error_text[2048];

inline const char* last_error() { return last_error_text; }

// `body` gives false for AGAIN, or nothing. With a `peer_name`, the error says which connection failed.
template <typename Body>
tutti_net_status_t guarded(const char* peer_name, const Body& body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return TUTTI_NET_OK;
    } else {
      return body() ? TUTTI_NET_OK : TUTTI_NET_AGAIN;
    }
  } catch (const std::bad_alloc&) {
    std::snprintf(last_error_text, sizeof last_error_text, "Out of memory.");
    return TUTTI_NET_ERROR;
  } catch (const std::exception& error) {
    if (peer_name != nullptr) {
      std::snprintf(last_error_text, sizeof last_error_text, "connection to %s: %s.", peer_name, error.what());
    } else {
      std::snprintf(last_error_text, sizeof last_error_text, "%s.", error.what());
    }
    const auto* failure = dynamic_cast<const Failure*>(&error);
    return failure != nullptr && failure->is_peer_gone ? TUTTI_NET_CLOSED : TUTTI_NET_ERROR;
  }
}

template <typename Body>
tutti_net_status_t guarded(const Body& body) noexcept {
  return guarded(nullptr, body);
}

}  // namespace tutti::plugin
