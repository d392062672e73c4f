// Lets the survivors of a group agree on who they are, over the control plane alone. group/shrink_attempt.h tells how.
// A rank that knows the decision tells it to whoever asks, also after it has returned. Any thread may call.
//
// A member whose own shrink has failed is not waited for. One that this rank has named as unreachable stays so. Only
// routes between members that have talked are checked: if an unused one fails the new group, the next shrink parts its
// two ends.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>

#include "engine/waiter.h"
#include "group/shrink_letter.h"
#include "peers/control.h"
#include "support/latest.h"

namespace tutti {

struct Survivors {
  uint64_t id = 0;
  uint64_t last_completed = 0;  // The last collective that all of them completed.
  std::vector<int> world_ranks;
};

class Shrinker {
 public:
  Shrinker(Control& control, Duration timeout);

  // Blocks until the survivors agree. They need not include this rank, if the others had given up on it. If they do,
  // the group is retired. If it throws, the others may have agreed all the same, and it can be called again.
  Survivors agree(const Membership& group, uint64_t last_completed, ControlWaiter& waiter);
  // In its place, where the caller knows that every member passes 0. They all get that, and no survivors.
  void call_off(uint64_t group_id);
  // This rank may from now on be in a newer world too. What its members vote there is not seen here, so no member that
  // ends is cleared any more.
  void note_growth() { has_grown_ = true; }
  // Promises not to call agree for the group again. Until then this rank must remember how it has voted.
  void retire(uint64_t group_id) noexcept;

 private:
  void on_letter(int from, Reader& body);
  void retire(uint64_t group_id, shrink::Round& round) noexcept;

  Control& control_;
  Duration timeout_;
  std::atomic<bool> has_grown_{false};

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<uint64_t, shrink::Round> rounds_;
  // A member that asks about an older one gets no decision, and no majority either.
  Latest<uint64_t, 32> retired_;
};

}  // namespace tutti
