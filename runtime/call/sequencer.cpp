#include "call/sequencer.h"

#include <algorithm>

namespace tutti {

void Sequencer::note_set_up(const Ticket& ticket) noexcept {
  const std::lock_guard lock(mutex_);
  set_up_number_ = ticket.sequence();
}

Position Sequencer::Entry::place_on_gpu() {
  const std::lock_guard lock(sequencer_.mutex_);
  const Position position = sequencer_.current_position();
  std::deque<GpuRun>& runs = sequencer_.gpu_runs_;
  if (runs.empty() || runs.back().numbers_before != position.numbers) {
    sequencer_.forget_completed_runs();
    runs.push_back({sequencer_.gpu_calls_, position.numbers - position.refusals, position.numbers});
  }
  ++sequencer_.gpu_calls_;
  is_open_ = false;
  return position;
}

void Sequencer::refuse(std::string_view reason, uint64_t calls) noexcept {
  {
    const std::lock_guard lock(mutex_);
    refusals_ += calls;
    gpu_before_refusal_ = gpu_calls_;
    owner_.note_refused(current_position().numbers, reason);
  }
  try {
    if (GpuLane* lane = gpu_lane_) lane->show_refusals();
  } catch (...) {
    owner_.fail(current_error());
  }
}

Position Sequencer::position() const {
  const std::lock_guard lock(mutex_);
  return current_position();
}

Position Sequencer::current_position() const { return {tickets_ + refusals(), refusals()}; }

bool Sequencer::has_completed_on_gpu(uint64_t calls) noexcept {
  if (const GpuLane* lane = gpu_lane_; lane != nullptr && lane->completed().direct < calls) return false;
  awaited_gpu_calls_ = calls;
  return true;
}

void Sequencer::end_failed_turn(uint64_t turn, bool was_held) noexcept {
  const std::lock_guard lock(mutex_);
  first_failed_turn_ = std::min(first_failed_turn_, turn);
  ++(was_held ? serving_ : abandoned_turns_);
  doorbell_.ring();
}

uint64_t Sequencer::ended_calls() const {
  const GpuLane* lane = gpu_lane_;
  return serving_ + (lane != nullptr ? lane->completed().direct : 0);
}

bool Sequencer::have_all_ended() const {
  const std::lock_guard lock(mutex_);
  return serving_ + abandoned_turns_ == tickets_;
}

uint64_t Sequencer::completed_turns() const { return std::min<uint64_t>(serving_, first_failed_turn_); }

GpuLane::Completed Sequencer::completed_on_gpu() const {
  const GpuLane* lane = gpu_lane_;
  return lane != nullptr ? lane->completed() : GpuLane::Completed{.direct = gpu_calls_};
}

void Sequencer::forget_completed_runs() {
  const uint64_t on_gpu = completed_on_gpu().direct;
  while (gpu_runs_.size() > 1 && on_gpu >= gpu_runs_[1].gpu_before && completed_turns() >= gpu_runs_[1].turns_before) {
    gpu_runs_.pop_front();
  }
}

// Either lane may be ahead, so this follows the calls as they were made, up to the first that has not completed.
uint64_t Sequencer::completed() const {
  const std::lock_guard lock(mutex_);
  const auto [direct, replayed] = completed_on_gpu();
  const uint64_t turns = completed_turns();
  uint64_t numbers = owner_.last_completed();
  uint64_t on_gpu = 0;
  for (auto run = gpu_runs_.begin(); run != gpu_runs_.end(); ++run) {
    if (turns < run->turns_before) {
      numbers = std::min(numbers, run->numbers_before);
      break;
    }
    const uint64_t end = run + 1 != gpu_runs_.end() ? run[1].gpu_before : gpu_calls_;
    on_gpu = std::min(direct, end);
    numbers = direct < end ? run->numbers_before : std::max(numbers, run->numbers_before);
    if (direct < end) break;
  }
  return numbers - (numbers >= set_up_number_ ? 1 : 0) + on_gpu + replayed;
}

}  // namespace tutti
