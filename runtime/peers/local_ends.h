// Finds out whether a rank of this host has really ended, once its connection has. A rank that lives may drop a
// connection too, and can then still write to the memory that it has mapped. Only the control thread calls, except
// where noted.
#pragma once

#include <sys/types.h>

#include <map>
#include <mutex>
#include <set>

#include "peers/roster.h"
#include "support/clock.h"

namespace tutti {

class LocalEnds {
 public:
  explicit LocalEnds(const Roster& roster) : roster_(roster) {}

  // `pid` is 0 where it is unknown.
  void suspect(int world_rank, pid_t pid) { suspects_.try_emplace(world_rank, Suspect{pid}); }
  // Returns when to call again.
  Instant advance();
  // Any thread may call.
  bool has_ended(int world_rank) const;

 private:
  struct Suspect {
    pid_t pid;
    Instant since = Clock::now();
    Instant next_look{};
  };

  const Roster& roster_;
  std::map<int, Suspect> suspects_;

  mutable std::mutex mutex_;
  std::set<int> ended_;
};

}  // namespace tutti
