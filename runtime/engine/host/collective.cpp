#include "engine/host/collective.h"

namespace tutti {

constexpr int yields_of_a_short_wait = 4;

bool PlanRun::begin(const Decision& decision, bool is_in_network) {
  turn_.count();
  if (decision.prepared->choice.algorithm == plan::Algorithm::in_network && !is_in_network) {
    executor_.emplace(std::in_place_type<NetworkEntry>, turn_, turn_.workspace.plans.shape(),
                      static_cast<int>(decision.prepared->choice.rails));
  } else if (decision.executor == Executor::shared_board) {
    executor_.emplace(std::in_place_type<PublishedCall>, turn_, call_);
  } else if (decision.executor == Executor::relayed_boards) {
    executor_.emplace(std::in_place_type<RelayedCall>, turn_, call_, decision);
  } else {
    executor_.emplace(std::in_place_type<MessageCall>, turn_, call_, decision);
  }
  return step_on();
}

bool PlanRun::step_on() {
  auto& executor = *executor_;
  if (auto* messages = std::get_if<MessageCall>(&executor)) return messages->step();
  if (auto* entry = std::get_if<NetworkEntry>(&executor))
    return entry->step() || begin(turn_.workspace.plans.find(call_), true);
  const auto step_on_boards = [&](auto& boards) {
    if (boards.step()) return true;
    if (!boards.was_declined()) return false;
    executor_.emplace(std::in_place_type<MessageCall>, turn_, call_, turn_.workspace.plans.find(call_));
    return true;
  };
  auto* relayed = std::get_if<RelayedCall>(&executor);
  return relayed != nullptr ? step_on_boards(*relayed) : step_on_boards(std::get<PublishedCall>(executor));
}

bool HostCollective::step_average() {
  const auto ranks = static_cast<uint32_t>(group().size());
  if (!window_) {
    count();
    limbs_ = workspace.scratch.borrow();
    window_.emplace(call_, ranks, static_cast<size_t>(group().rank), limbs_.get());
  }
  if (!run_) {
    run_.emplace(*this, window_->begin([&](std::byte* limbs, const std::byte* in, size_t count) {
      kernels::split_into_limbs(call_.type, ranks, limbs, in, count);
    }));
  }
  if (run_->step()) return true;
  run_.reset();
  return window_->end([&](std::byte* out, const std::byte* sums, size_t count) {
    kernels::divide_limbs(call_.type, ranks, out, sums, count);
  });
}

Progress HostCollective::give_up() noexcept {
  has_given_up_ = true;
  begin();
  monitor().give_up(signature);
  return end_in_failure();
}

Progress HostCollective::end_in_failure() noexcept {
  if (monitor().awaits_verdict()) return Progress::none;
  if (is_held()) abandon_all(workspace.transfers);
  return Progress::done;
}

void HostCollective::prepare_to_sleep(WakeSources& sources) {
  is_held() && !has_given_up_ ? prepare_all_to_sleep(workspace.transfers, sources) : Turn::prepare_to_sleep(sources);
}

void HostCollective::list(Needs& needs) {
  needs.call = signature;
  if (is_held() && !has_given_up_) needs.add(workspace.transfers);
}

void run_in_turn(Workspace& workspace, const Call& call, const Ticket& ticket, PairCall so_far) {
  HostCollective collective(workspace, call, ticket);
  if (so_far == PairCall::has_sent) collective.take_over();
  collective.has_a_core = workspace.monitor.progress.pace.caller_may_spin;
  collective.polls = workspace.monitor.progress.pace.polls_of_caller();
  if (!collective.has_a_core) collective.yields = yields_of_a_short_wait;
  if (collective.advance() != Progress::done) finish(collective, Runner::caller);
  if (!collective.is_complete()) [[unlikely]]
    collective.group().throw_cause();
}

}  // namespace tutti
