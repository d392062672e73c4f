#include "peers/local_ends.h"

#include <unistd.h>

#include <algorithm>

#include "peers/witness.h"
#include "support/system_files.h"

namespace tutti {
namespace {

// Ranks that are threads of this process end without it. A zombie has no memory left, and so a size of 0.
bool is_other_process_running(pid_t pid) {
  if (pid == 0 || pid == getpid()) return false;
  const std::string sizes = read_first_line(fmt::format("/proc/{}/statm", pid));
  return !sizes.empty() && !sizes.starts_with("0 ");
}

}  // namespace

Instant LocalEnds::advance() {
  Instant next = Instant::max();
  for (auto entry = suspects_.begin(); entry != suspects_.end();) {
    auto& [world_rank, suspect] = *entry;
    if (const Instant now = Clock::now(); now >= suspect.next_look) {
      if (!is_other_process_running(suspect.pid) && has_closed_its_listener(roster_, world_rank)) {
        const std::lock_guard lock(mutex_);
        ended_.insert(world_rank);
        entry = suspects_.erase(entry);
        continue;
      }
      suspect.next_look = now + std::clamp<Duration>((now - suspect.since) / 2, 1ms, 10s);
    }
    next = std::min(next, suspect.next_look);
    ++entry;
  }
  return next;
}

bool LocalEnds::has_ended(int world_rank) const {
  const std::lock_guard lock(mutex_);
  return ended_.contains(world_rank);
}

}  // namespace tutti
