// Where `tutti status` finds a rank: an abstract Unix socket, which /proc/net/unix lists. The asker sends a
// StatusWish. The rank answers with one byte, to which a memory file with a JobStatus is attached. Both ends check that
// the other is the same user.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace tutti {

// Each brings the summary.
enum class StatusWish : char {
  overview,     // With the reports of a small job.
  all_reports,  // However large the job.
  counters,     // Of a large job, only those of the asked rank's host.
};
inline constexpr int most_ranks_of_a_small_job = 1024;

inline constexpr const char* status_socket_prefix = "tutti-status-";

inline std::string status_socket_name(unsigned user, uint64_t job_id, int world_rank) {
  return fmt::format("{}{}-{:016x}-{}", status_socket_prefix, user, job_id, world_rank);
}

}  // namespace tutti
