#include "engine/gpu/stager.h"

#include <algorithm>

#include "engine/gpu/collective.h"
#include "engine/gpu/rank_gpu.h"
#include "health/call_text.h"
#include "support/thread.h"

namespace tutti {
namespace {

// Set in the number of a captured call, where the rest is its index.
constexpr uint32_t captured_bit = uint32_t{1} << (device::StageQueue::call_bits - 1);

// The kernels of all the ranks of a process must fit one GPU at once, with room for a second stream each.
uint32_t stage_blocks(const device::Device& device) {
  const uint32_t share = device.gpu().multiprocessors / (2 * std::max(RankGpu::ranks_in_process(), 1U));
  return std::clamp(share, 1U, kernels::gpu::max_blocks);
}

template <typename Action>
std::exception_ptr attempt(std::unique_lock<std::mutex>& lock, Action action) {
  lock.unlock();
  std::exception_ptr failure;
  try {
    action();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  return failure;
}

Error error_for_broken_queue(const Membership& group) {
  const Error error = device::StageQueue::error_when_broken();
  return {error.code(), describe_failure(group.name, group.rank, error.what())};
}

bool has_ended(const std::weak_ptr<DeviceJob>& job) { return job.expired(); }

}  // namespace

Stager::Stager(const device::Device& device)
    : device_(device), stages_(device::StageQueue::obtain(device, stage_blocks(device), device_scratch_bytes)) {
  // So that no arrival is lost for want of memory.
  arrived_.reserve(kernels::gpu::arrival_slots);
  progress_ = start_thread("tutti-gpu", [this] { serve(); });
}

Stager::~Stager() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  has_news_.notify_one();
  progress_.join();
}

uint32_t Stager::launches_for(const Communicator& communicator, const DeviceJob::Work& work) const {
  if (work.outputs.size() > device::StageQueue::most_outputs) {
    fail(TUTTI_ERROR_ARGUMENT, "it writes to {} separate floating-point buffers, but a GPU call takes {}. Split it up.",
         work.outputs.size(), device::StageQueue::most_outputs);
  }
  return can_wait_in_stream(device_, communicator) ? work.launches(communicator) : 1;
}

void Stager::finish() {
  for (device::Backoff backoff;; backoff.pause()) {
    const std::lock_guard lock(mutex_);
    if (pending_.empty()) return;
  }
}

void Stager::submit(Communicator& communicator, GroupHold hold, DeviceJob::Work work, void* native,
                    Sequencer::Entry* entry) {
  const std::lock_guard in_order(launch_mutex_);
  stages_->check();
  const uint32_t launches = launches_for(communicator, work);
  // A copy, since the job may be gone before its last launch.
  const FloatOutputs outputs = work.outputs;
  std::unique_lock lock(mutex_);
  const uint32_t number = last_number_ = (last_number_ + 1) % captured_bit;
  pending_.push_back({number, {communicator, hold, std::move(work)}});
  pending_.back().job.admit(entry);
  ++awaited_kernels_;
  // A launch may block until earlier kernels end, which takes the stream's thread.
  lock.unlock();
  has_news_.notify_one();
  try {
    stages_->launch(native, number, launches, outputs);
  } catch (...) {
    lock.lock();
    --awaited_kernels_;
    if (const auto call = find_pending(number); call != pending_.end()) call->is_reported = true;
    // The call has its place, so the other ranks would wait for it.
    communicator.fail(current_error());
    throw;
  }
}

void Stager::capture(Communicator& communicator, GroupFinder finder, DeviceJob::Work work, void* native) {
  const std::lock_guard in_order(launch_mutex_);
  stages_->check();
  const uint32_t launches = launches_for(communicator, work);
  const auto job = std::make_shared<DeviceJob>(communicator, std::move(finder), std::move(work));
  device_.keep_with_graph(native, job, shared_from_this());
  std::unique_lock lock(mutex_);
  const auto index =
      static_cast<uint32_t>(std::find_if(captured_.begin(), captured_.end(), has_ended) - captured_.begin());
  if (index == captured_bit)
    fail(TUTTI_ERROR_ARGUMENT, "graphs hold {} calls of this wrapper. Destroy some, or wrap the stream again.", index);
  if (index == captured_.size()) captured_.emplace_back();
  captured_[index] = job;
  lock.unlock();
  has_news_.notify_one();
  stages_->launch(native, captured_bit | index, launches, job->outputs());
}

void Stager::abort(const Error& cause) {
  const std::lock_guard lock(mutex_);
  abort_calls([&](const Membership&) { return cause; });
}

// The groups fail first, so that no kernel ends without its result while its group looks sound.
void Stager::abort_calls(const std::function<Error(const Membership&)>& cause_for) {
  for (const Pending& call : pending_) call.job.communicator().fail(cause_for(call.job.communicator().group()));
  stages_->abort();
}

void Stager::throw_failure() {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  stages_->check();
}

std::list<Stager::Pending>::iterator Stager::find_pending(uint32_t number) {
  return std::find_if(pending_.begin(), pending_.end(), [&](const Pending& call) { return call.number == number; });
}

std::shared_ptr<DeviceJob> Stager::find_captured(uint32_t number) {
  const size_t index = number & ~captured_bit;
  return (number & captured_bit) != 0 && index < captured_.size() ? captured_[index].lock() : nullptr;
}

void Stager::record(std::exception_ptr failure) {
  if (!failure_) failure_ = std::move(failure);
}

void Stager::take_next_step(device::Backoff& backoff, std::unique_lock<std::mutex>& lock) {
  if (stages_->is_broken()) abort_calls(error_for_broken_queue);
  if (const std::optional<Arrival> arrival = next_kernel()) {
    serve_kernel(*arrival, lock);
    backoff.note_progress();
  } else if (!pending_.empty() && is_hopeless(pending_.front().job.communicator(), backoff.waited())) {
    run_pending(pending_.begin(), lock);
    backoff.note_progress();
  } else {
    rest(backoff, lock);
  }
}

void Stager::serve() {
  std::unique_lock lock(mutex_);
  for (device::Backoff backoff; !is_closing_ || !pending_.empty();) {
    try {
      take_next_step(backoff, lock);
    } catch (const std::bad_alloc&) {
      // Only words for a failure were wanted, so the step can be taken again.
      has_news_.wait_for(lock, 1ms);
    }
  }
  const bool is_sound = !attempt(lock, [&] {
    stages_->check();
    stages_->drain();
  });
  if (is_sound && awaited_kernels_ == 0) stages_->set_reusable();
  stages_->abort();
}

std::optional<Stager::Arrival> Stager::next_kernel() {
  while (const std::optional<Arrival> arrival = stages_->take_arrival()) arrived_.push_back(*arrival);
  const auto found = std::find_if(arrived_.begin(), arrived_.end(), [&](Arrival next) { return !is_early(next.call); });
  if (found == arrived_.end()) return std::nullopt;
  const Arrival arrival = *found;
  arrived_.erase(found);
  return arrival;
}

// A kernel on another native stream may overtake a call that is before it in their group's order. Run at once, it
// would wait for a turn that only this thread can end.
bool Stager::is_early(uint32_t number) {
  const auto own = find_pending(number);
  const std::shared_ptr<DeviceJob> captured = find_captured(number);
  const DeviceJob* job = own != pending_.end() ? &own->job : captured.get();
  return job != nullptr &&
         std::any_of(pending_.begin(), own, [&](const Pending& call) { return call.job.goes_before(*job); });
}

// Whether to stop waiting for a call's kernel, so that its group can be destroyed. The group has then failed.
bool Stager::is_hopeless(Communicator& communicator, Duration waited) {
  if (waited > communicator.monitor().timeout()) communicator.fail(error_for_late_kernel(communicator));
  return communicator.group().has_failed();
}

void Stager::serve_kernel(Arrival arrival, std::unique_lock<std::mutex>& lock) {
  stages_->begin(arrival);
  bool is_complete = false;
  if ((arrival.call & captured_bit) == 0) {
    --awaited_kernels_;
    // It is missing where it was given up before its kernel came.
    const auto found = find_pending(arrival.call);
    is_complete = found != pending_.end() && run_pending(found, lock);
  } else if (const std::shared_ptr<DeviceJob> job = find_captured(arrival.call)) {
    std::exception_ptr failure = attempt(lock, [&] { job->run(*stages_); });
    is_complete = !failure;
    record(std::move(failure));
  }
  // After a failure stages may be left, and the next call must not share memory with them.
  record(attempt(lock, [&] {
    stages_->drain();
    stages_->end(is_complete);
  }));
}

bool Stager::run_pending(std::list<Pending>::iterator call, std::unique_lock<std::mutex>& lock) {
  std::exception_ptr failure = attempt(lock, [&] { call->job.run(*stages_); });
  const bool is_complete = !failure;
  if (!call->is_reported) record(std::move(failure));
  pending_.erase(call);
  return is_complete;
}

void Stager::rest(device::Backoff& backoff, std::unique_lock<std::mutex>& lock) {
  while (!captured_.empty() && has_ended(captured_.back())) captured_.pop_back();
  // A replay comes without notice, so a stream with captured calls never stops looking.
  if (awaited_kernels_ == 0 && pending_.empty() && captured_.empty()) {
    has_news_.wait(lock);
    return backoff.note_progress();
  }
  const bool had_none_pending = pending_.empty();
  if (const Duration time = backoff.next_sleep(); time > 0ns) {
    has_news_.wait_for(lock, time);
  } else {
    lock.unlock();
    sched_yield();
    lock.lock();
  }
  // A call's timeout starts when it is made.
  if (had_none_pending && !pending_.empty()) backoff.note_progress();
}

}  // namespace tutti
