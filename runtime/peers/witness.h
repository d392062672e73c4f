// Lets a shrink stop counting a dead rank of this host. That is safe only if the rank had not voted for going on
// without this one. So before any rank votes, it warns those on its host that it leaves out. A warning is a connection
// from a name that proves the job's secret: it needs no answer, and waits in the listener's queue even after its
// sender's death. Any thread may call.
#pragma once

#include <mutex>
#include <set>

#include "peers/roster.h"
#include "support/descriptor.h"

namespace tutti {

class Witness {
 public:
  // `listener` is this rank's Unix socket, or -1.
  Witness(const Roster& roster, int listener);

  // Comes before a vote without that rank. True if it was on this host, and has ended. Throws if it cannot be warned.
  bool leave_out(int world_rank);
  // Which this rank's goodbye tells that one.
  bool has_left_out(int world_rank) const;
  // Whether a rank of this host has warned this one, or a warning may still be in the queue.
  bool may_have_been_left_out() const;

  // The control thread holds it from accepting a connection until it has shown it to `inspect`.
  [[nodiscard]] std::unique_lock<std::mutex> lock_for_accepting() { return std::unique_lock(accepting_); }
  void inspect(const Descriptor& accepted) noexcept;

 private:
  const Roster& roster_;
  int listener_;
  std::string own_warning_;

  mutable std::mutex accepting_;
  bool was_warned_ = false;

  mutable std::mutex mutex_;
  std::set<int> left_out_;
};

}  // namespace tutti
