// A collective on host buffers, as an operation. It runs by the executor that its group's plan cache has chosen.
#pragma once

#include <variant>

#include "engine/host/board_call.h"
#include "engine/host/integer_average.h"
#include "engine/host/message_call.h"
#include "engine/host/network_entry.h"
#include "engine/host/pair_call.h"
#include "engine/host/short_call.h"

namespace tutti {

// One plan of a call, in steps as MessageCall.
class PlanRun {
 public:
  PlanRun(Turn& turn, const Call& call) : turn_(turn), call_(call) {}

  [[gnu::always_inline]] bool step() {
    if (executor_) return step_on();
    if (!short_call_) {
      const Decision& decision = turn_.workspace.plans.find(call_);
      if (decision.executor != Executor::short_messages) return begin(decision, false);
      short_call_.emplace(turn_, call_, decision);
    }
    return short_call_->step();
  }

 private:
  bool begin(const Decision& decision, bool is_in_network);
  bool step_on();

  Turn& turn_;
  const Call& call_;
  // Apart from the others, since it leaves nothing to destroy.
  std::optional<ShortCall> short_call_;
  std::optional<std::variant<PublishedCall, RelayedCall, MessageCall, NetworkEntry>> executor_;
};

class HostCollective final : public Turn {
 public:
  // The call must outlast it.
  HostCollective(Workspace& group_workspace, const Call& call, const Ticket& ticket)
      : Turn(group_workspace, ticket, signature_of(call, ticket)), call_(call) {
    if (call.has_private_counts()) [[unlikely]]
      bytes_of_blocks_ = call.total_count() * type_bytes(call.type);
  }
  [[gnu::always_inline]] ~HostCollective() override = default;

  [[gnu::always_inline]] Progress advance() noexcept override {
    if (group().has_failed() || has_given_up_) [[unlikely]]
      return end_in_failure();
    if (const Progress progress = Turn::advance(); !is_held()) [[unlikely]]
      return progress;
    try {
      if (!workspace.transfers.empty()) {
        if (const Progress progress = advance_round(); progress != Progress::done) return progress;
      }
      if (!may_step) [[unlikely]] {
        wants_step = true;
        return Progress::some;
      }
      if (step()) return Progress::some;
    } catch (...) {
      return give_up();
    }
    complete();
    return Progress::done;
  }
  void prepare_to_sleep(WakeSources& sources) override;

  // A thread that must not run a user operator clears the first, and leaves it to another once the second is set.
  bool may_step = true;
  bool wants_step = false;

 private:
  [[gnu::always_inline]] bool step() {
    if (call_.averages_integers()) [[unlikely]]
      return step_average();
    return (run_ ? *run_ : run_.emplace(*this, call_)).step();
  }
  bool step_average();
  Progress give_up() noexcept;
  Progress end_in_failure() noexcept;
  void list(Needs& needs) override;

  const Call& call_;
  bool has_given_up_ = false;
  BufferPool::Lease limbs_;
  std::optional<LimbWindow> window_;
  std::optional<PlanRun> run_;
};

void run_in_turn(Workspace& workspace, const Call& call, const Ticket& ticket, PairCall so_far);

// Blocks until this rank's part is done. Any failure fails the group, and its first cause is thrown.
[[gnu::always_inline]] inline void run_collective(Workspace& workspace, const Call& call, const Ticket& ticket) {
  const PairCall so_far = try_pair_call(workspace, call, ticket);
  if (so_far != PairCall::complete) run_in_turn(workspace, call, ticket, so_far);
}

}  // namespace tutti
