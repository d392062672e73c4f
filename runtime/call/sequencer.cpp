#include "call/sequencer.h"

#include <algorithm>

#include "device/backoff.h"
#include "health/call_text.h"
#include "support/interrupt.h"

namespace tutti {

Ticket Sequencer::Entry::take_ticket_for_set_up() noexcept {
  const Ticket ticket = take_ticket();
  const std::lock_guard lock(sequencer_.mutex_);
  sequencer_.set_up_number_ = ticket.sequence();
  return ticket;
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
    if (!group_.has_failed()) group_.note_refused(current_position().numbers, reason);
  }
  try {
    if (FusedLane* lane = fused_lane_) lane->show_refusals();
  } catch (...) {
    health_.fail(group_, current_error());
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

void Sequencer::await_head_of_queue(uint64_t place) noexcept {
  Stopwatch waited;
  progressed_.wait_until([&] {
    if (dequeued_ >= place) return true;
    if (waited.lap() > 20ms) check_interrupt();
    return false;
  });
}

void Sequencer::leave_queue() noexcept {
  ++dequeued_;
  progressed_.ring();
}

// A turn cannot be given up, but after a failure the calls before it end soon.
void Sequencer::await_turn(uint64_t turn) noexcept {
  Stopwatch waited;
  progressed_.wait_until([&] {
    if (waited.lap() > 20ms) check_interrupt();
    // Acquire: as in begin_turn().
    return serving_.load(std::memory_order_acquire) == turn;
  });
}

// The lane's watch fails the group if they never complete.
void Sequencer::await_fused_calls(uint64_t calls) noexcept {
  const FusedLane* lane = fused_lane_;
  for (device::Backoff backoff; lane != nullptr && lane->completed().direct < calls && !group_.has_failed();
       backoff.pause()) {
    if (backoff.waited() > 20ms) check_interrupt();
  }
  awaited_fused_calls_ = calls;
}

void Sequencer::check_interrupt() noexcept try {
  if (group_.has_failed()) return;
  try {
    tutti::check_interrupt();
  } catch (const Error& error) {
    health_.fail(group_, {error.code(), describe_failure(group_.name, group_.rank, error.what())});
  }
} catch (const std::bad_alloc&) {
  fail_group();
}

void Sequencer::fail_turn(uint64_t turn) noexcept {
  fail_group();
  const std::lock_guard lock(mutex_);
  first_failed_turn_ = std::min(first_failed_turn_, turn);
}

// Any other cause has been put into words, and has failed the group by now.
void Sequencer::fail_group() noexcept {
  if (!group_.has_failed()) health_.fail(group_, out_of_memory());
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
  uint64_t numbers = group_.completed();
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
