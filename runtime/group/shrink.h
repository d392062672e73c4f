// Lets the survivors of a group agree on who they are, over the control plane alone.
//
// It is one round of Paxos. Each rank joins the lowest member that it has not given up on, and from then on accepts no
// lower one's proposal. That coordinator waits for all who are still there, needs a majority of those not proven dead,
// and proposes the latest list that any of them had accepted, or else the joiners. Once all have accepted it is
// decided. A rank that knows the decision tells it to whoever asks, also after it has returned.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>

#include "engine/waiter.h"
#include "peers/control.h"

namespace tutti {

struct Survivors {
  uint64_t id = 0;
  uint64_t last_completed = 0;  // The last collective that all of them completed.
  std::vector<int> world_ranks;
};

class Shrinker {
 public:
  Shrinker(const Roster& roster, Control& control, Duration timeout);

  // Blocks until the survivors agree. They need not include this rank, if the others had given up on it.
  Survivors agree(const Membership& group, uint64_t last_completed, ControlWaiter& waiter);
  // In place of `agree`, where the caller knows that no member passes anything but 0.
  void call_off(uint64_t group_id) {
    const std::lock_guard lock(mutex_);
    rounds_[group_id].decision.emplace();
  }

 private:
  enum class Say : uint8_t { ping, pong, join, propose, accept, decided };

  // A coordinator's place in the group is its ballot. `survivors` is empty where there is no proposal.
  struct Proposal {
    int ballot = -1;
    Survivors survivors;
  };
  struct Joiner {
    uint64_t last_completed = 0;
    Proposal accepted;
  };
  struct Round {
    int ballot = -1;  // That this rank has joined.
    Proposal accepted;
    std::optional<Survivors> decision;
    std::map<int, Joiner> joiners;
    std::set<int> acceptors;
    std::set<int> heard;  // Since the caller last looked.
  };
  class Attempt;

  void on_message(int from, Reader& body);
  void send(int to, uint64_t group_id, Say say, const Proposal& proposal = {-1, {0, 0, {}}},
            uint64_t last_completed = 0);

  const Roster& roster_;
  Control& control_;
  Duration timeout_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<uint64_t, Round> rounds_;
};

}  // namespace tutti
