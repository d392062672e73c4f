#include "call/sequencer.h"

#include <algorithm>

namespace tutti {

void Sequencer::note_set_up(const Ticket& ticket) noexcept {
  const std::lock_guard lock(mutex_);
  set_up_number_ = ticket.sequence();
}

Ticket Sequencer::Entry::defer() noexcept {
  const std::lock_guard lock(sequencer_.mutex_);
  is_open_ = false;
  ++sequencer_.deferred_;
  return sequencer_.ticket_for(0);
}

Ticket Sequencer::redeem(Ticket deferred) noexcept {
  const std::lock_guard lock(mutex_);
  --deferred_;
  ++staged_tickets_;
  deferred.turn = tickets_++;
  return deferred;
}

Position Sequencer::Entry::place_fused() {
  const std::lock_guard lock(sequencer_.mutex_);
  const Position position = sequencer_.current_position();
  std::deque<FusedRun>& runs = sequencer_.fused_runs_;
  if (runs.empty() || runs.back().numbers_before != position.numbers) {
    sequencer_.forget_completed_runs();
    runs.push_back({sequencer_.fused_calls_, position.numbers - position.refusals, position.numbers});
  }
  ++sequencer_.fused_calls_;
  is_open_ = false;
  return position;
}

void Sequencer::refuse(std::string_view reason, uint64_t calls) noexcept {
  {
    const std::lock_guard lock(mutex_);
    refusals_ += calls;
    fused_before_refusal_ = fused_calls_;
    owner_.note_refused(current_position().numbers, reason);
  }
  try {
    if (FusedLane* lane = fused_lane_) lane->show_refusals();
  } catch (...) {
    owner_.fail(current_error());
  }
}

Position Sequencer::position() const {
  const std::lock_guard lock(mutex_);
  return current_position();
}

Position Sequencer::current_position() const {
  const uint64_t tickets = tickets_;
  return {tickets + deferred_ + refusals(), tickets - staged_tickets_, refusals()};
}

bool Sequencer::has_completed_fused(uint64_t calls) noexcept {
  if (const FusedLane* lane = fused_lane_; lane != nullptr && lane->completed().direct < calls) return false;
  awaited_fused_calls_ = calls;
  return true;
}

void Sequencer::end_failed_turn(uint64_t turn, bool was_held) noexcept {
  const std::lock_guard lock(mutex_);
  first_failed_turn_ = std::min(first_failed_turn_, turn);
  ++(was_held ? serving_ : abandoned_turns_);
  doorbell_.ring();
}

uint64_t Sequencer::ended_calls() const {
  const FusedLane* lane = fused_lane_;
  return serving_ + (lane != nullptr ? lane->completed().direct : 0);
}

bool Sequencer::have_all_ended() const {
  const std::lock_guard lock(mutex_);
  return dequeued_ == queued_ && serving_ + abandoned_turns_ == tickets_;
}

uint64_t Sequencer::completed_turns() const { return std::min<uint64_t>(serving_, first_failed_turn_); }

FusedLane::Completed Sequencer::completed_fused() const {
  const FusedLane* lane = fused_lane_;
  return lane != nullptr ? lane->completed() : FusedLane::Completed{.direct = fused_calls_};
}

void Sequencer::forget_completed_runs() {
  const uint64_t fused = completed_fused().direct;
  while (fused_runs_.size() > 1 && fused >= fused_runs_[1].fused_before &&
         completed_turns() >= fused_runs_[1].turns_before) {
    fused_runs_.pop_front();
  }
}

// Either lane may be ahead, so this follows the calls as they were made, up to the first that has not completed.
uint64_t Sequencer::completed() const {
  const std::lock_guard lock(mutex_);
  const auto [direct, replayed] = completed_fused();
  const uint64_t turns = completed_turns();
  uint64_t numbers = owner_.last_completed();
  uint64_t fused = 0;
  for (auto run = fused_runs_.begin(); run != fused_runs_.end(); ++run) {
    if (turns < run->turns_before) {
      numbers = std::min(numbers, run->numbers_before);
      break;
    }
    const uint64_t end = run + 1 != fused_runs_.end() ? run[1].fused_before : fused_calls_;
    fused = std::min(direct, end);
    numbers = direct < end ? run->numbers_before : std::max(numbers, run->numbers_before);
    if (direct < end) break;
  }
  return numbers - (numbers >= set_up_number_ ? 1 : 0) + fused + replayed;
}

}  // namespace tutti
