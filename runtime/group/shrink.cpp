#include "group/shrink.h"

#include "group/shrink_attempt.h"

namespace tutti {
namespace {

// Each level of the tree may wait for a late member until its own timeout. The rest is for silences.
Duration longest_shrink(int size, Duration timeout) {
  return (static_cast<int>(std::bit_width(static_cast<unsigned>(size))) + 1) * std::min<Duration>(timeout, 8760h) +
         1min;
}

}  // namespace

Shrinker::Shrinker(Control& control, Duration timeout) : control_(control), timeout_(timeout) {
  for (const Topic topic : {Topic::shrink, Topic::shrink_remark})
    control.subscribe(topic, [this](int from, Reader& body, Descriptor) { on_letter(from, body); });
}

Survivors Shrinker::agree(const Membership& group, uint64_t last_completed, ControlWaiter& waiter) {
  std::unique_lock lock(mutex_);
  while (rounds_[group.id].status.is_in_call) waiter.sleep(lock, changed_, 10ms);
  shrink::Round& round = rounds_[group.id];
  ++round.status.calls;
  round.status.is_in_call = true;
  struct InCall {
    shrink::Round& round;
    ~InCall() {
      round.status.is_in_call = false;
      round.inbox = decltype(round.inbox)();
    }
  } const in_call{round};

  shrink::Attempt attempt(control_, group, round, last_completed, timeout_, !has_grown_);
  for (Stopwatch stopwatch; !round.decision;) {
    const Duration waited = stopwatch.lap();
    if (waited > longest_shrink(group.size(), timeout_)) {
      fail(TUTTI_ERROR_TIMEOUT, "Shrinking group \"{}\": the members keep losing each other. Check the network.",
           group.name);
    }
    attempt.advance(waited);
    // Nothing rings for a departure.
    if (!round.decision) waiter.sleep(lock, changed_, std::clamp<Duration>(waited / 8, 1ms, 20ms));
  }
  attempt.spread_decision();
  const shrink::Proposal& decision = *round.decision;
  Survivors survivors{decision.id, decision.last_completed, attempt.world_ranks_of(decision.survivors)};
  if (decision.survivors.contains(group.rank)) retire(group.id, round);
  return survivors;
}

void Shrinker::call_off(uint64_t group_id) {
  const std::lock_guard lock(mutex_);
  rounds_[group_id].decision.emplace();
}

void Shrinker::retire(uint64_t group_id) noexcept {
  const std::lock_guard lock(mutex_);
  if (const auto found = rounds_.find(group_id); found != rounds_.end()) retire(group_id, found->second);
}

void Shrinker::retire(uint64_t group_id, shrink::Round& round) noexcept {
  if (std::exchange(round.is_retired, true)) return;
  const std::optional<uint64_t> oldest = retired_.add(group_id);
  if (!oldest) return;
  shrink::Round& old = rounds_.find(*oldest)->second;
  old.is_retired = false;
  if (!old.status.is_in_call) rounds_.erase(*oldest);
}

void Shrinker::on_letter(int from, Reader& body) {
  auto letter = body.get<shrink::Letter>();
  const std::lock_guard lock(mutex_);
  const auto found = letter.decision ? rounds_.try_emplace(letter.group_id).first : rounds_.find(letter.group_id);
  shrink::Round none;
  shrink::Round& round = found == rounds_.end() ? none : found->second;
  if (letter.wants_answer || (letter.request && round.decision)) {
    control_.post(from, Topic::shrink_remark,
                  Writer().put(shrink::Letter{letter.group_id, round.status, false, {}, {}, round.decision}));
  }
  if (letter.decision && !round.decision) {
    round.decision = std::move(letter.decision);
    // A rank that has never called has no vote to remember.
    if (round.status.calls == 0) retire(letter.group_id, round);
  } else if (round.status.is_in_call) {
    round.inbox.emplace_back(from, std::move(letter));
  }
  changed_.notify_all();
}

}  // namespace tutti
