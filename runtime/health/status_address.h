// Where `tutti status` finds a rank: an abstract Unix socket, which /proc/net/unix lists. The rank answers a connection
// with one byte, to which a memory file with a JobReport is attached. Both ends check that the other is the same user.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace tutti {

inline constexpr const char* status_socket_prefix = "tutti-status-";

inline std::string status_socket_name(unsigned user, uint64_t job_id, int world_rank) {
  return fmt::format("{}{}-{:016x}-{}", status_socket_prefix, user, job_id, world_rank);
}

}  // namespace tutti
