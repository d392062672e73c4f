#include "engine/device_stream.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>

#include "engine/device_arguments.h"
#include "support/thread.h"
#include "topology/home.h"

namespace tutti {
namespace {

// Set in the number of a captured call, where the rest is its index.
constexpr uint32_t captured_bit = uint32_t{1} << 31;

class DeviceStream final : public Stream {
 public:
  DeviceStream(device::Device device, void* native, MakeGroupFinder make_finder)
      : device_(std::move(device)),
        native_(native),
        make_finder_(make_finder),
        stages_(device_, plan::scratch_limit_bytes),
        progress_(start_thread("tutti-gpu", [this] { serve(); })) {}

  ~DeviceStream() override {
    try {
      wait();
    } catch (...) {  // NOLINT(bugprone-empty-catch): whoever wants the failure waits before destroying.
    }
    {
      const std::lock_guard lock(mutex_);
      is_closing_ = true;
    }
    has_news_.notify_one();
    progress_.join();
  }

  void enqueue(Communicator& communicator, GroupHold hold, Call call) override {
    try {
      check_for_device(device_, communicator.group(), call);
      submit(communicator, hold, std::move(call));
    } catch (const Error&) {
      communicator.skip_sequence();
      throw;
    }
  }

  void enqueue(Communicator& communicator, GroupHold hold, std::span<const tutti_transfer_t> batch) override {
    check_for_device(device_, communicator.group(), batch);
    submit(communicator, hold, DeviceBatch(communicator, batch));
  }

  // A kernel ends only after its call's failure is recorded, so the native stream says when to look for one.
  bool test() override {
    bool is_idle = false;
    ask_device([&] { is_idle = device_.is_idle(native_); });
    return is_idle;
  }

  void wait() override {
    ask_device([&] { device_.synchronize(native_); });
  }

 private:
  struct Pending {
    template <typename... Arguments>
    explicit Pending(uint32_t call, Arguments&&... arguments)
        : number(call), job(std::forward<Arguments>(arguments)...) {}
    uint32_t number;
    DeviceJob job;
    bool is_reported = false;  // Its launch failed, which its caller was told.
  };

  void submit(Communicator& communicator, const GroupHold& hold, DeviceJob::Work work) {
    stages_.check();
    // A launch may block until earlier kernels end, so the progress thread must not need this lock.
    const std::lock_guard in_order(launch_mutex_);
    if (device_.is_capturing(native_)) return launch(add_captured(communicator, hold, std::move(work)));
    const uint32_t number = add_pending(communicator, hold, std::move(work));
    try {
      launch(number);
    } catch (const Error& error) {
      note_missing_kernel(number);
      // The call has its place, so the other ranks would wait for it.
      communicator.fail(error);
      throw;
    }
  }

  void launch(uint32_t number) {
    has_news_.notify_one();
    device_.launch(native_, stages_.launch_of(number));
  }

  uint32_t add_captured(Communicator& communicator, const GroupHold& hold, DeviceJob::Work work) {
    auto job = std::make_unique<DeviceJob>(communicator, make_finder_(hold), std::move(work));
    const std::lock_guard lock(mutex_);
    captured_.push_back(std::move(job));
    return captured_bit | static_cast<uint32_t>(captured_.size() - 1);
  }

  uint32_t add_pending(Communicator& communicator, const GroupHold& hold, DeviceJob::Work work) {
    const std::lock_guard lock(mutex_);
    last_number_ = (last_number_ + 1) & ~captured_bit;
    pending_.emplace_back(last_number_, communicator, hold, std::move(work));
    ++awaited_kernels_;
    return last_number_;
  }

  std::list<Pending>::iterator find_pending(uint32_t number) {
    return std::find_if(pending_.begin(), pending_.end(), [&](const Pending& call) { return call.number == number; });
  }

  void note_missing_kernel(uint32_t number) {
    const std::lock_guard lock(mutex_);
    --awaited_kernels_;
    if (const auto call = find_pending(number); call != pending_.end()) call->is_reported = true;
  }

  void record(std::exception_ptr failure) {
    if (!failure_) failure_ = std::move(failure);
  }

  template <typename Question>
  void ask_device(Question ask) {
    bool is_capturing = false;
    try {
      is_capturing = device_.is_capturing(native_);
      if (!is_capturing) ask();
    } catch (const Error&) {
      stages_.abort();
      throw;
    }
    if (is_capturing) {
      fail(TUTTI_ERROR_ARGUMENT,
           "A stream cannot be tested or waited for while it is captured. End the capture first.");
    }
    const std::lock_guard lock(mutex_);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    stages_.check();
  }

  // ---- The progress thread. It holds the lock except while it runs a job or rests. ----

  void serve() {
    std::unique_lock lock(mutex_);
    for (device::Backoff backoff; !is_closing_ || !pending_.empty();) {
      if (const std::optional<uint32_t> number = next_kernel()) {
        serve_kernel(*number, lock);
        backoff.note_progress();
      } else if (!pending_.empty() && is_hopeless(pending_.front().job.communicator(), backoff.waited())) {
        run_pending(pending_.begin(), lock);
        backoff.note_progress();
      } else {
        rest(backoff, lock);
      }
    }
    stages_.abort();
  }

  std::optional<uint32_t> next_kernel() {
    while (const std::optional<uint32_t> number = stages_.take_arrival()) arrived_.push_back(*number);
    const auto found = std::find_if(arrived_.begin(), arrived_.end(), [&](uint32_t call) { return !is_early(call); });
    if (found == arrived_.end()) return std::nullopt;
    const uint32_t number = *found;
    arrived_.erase(found);
    return number;
  }

  // A kernel on another native stream may overtake a call that is before it in their group's order. Run at once, it
  // would wait for a turn that only this thread can end.
  bool is_early(uint32_t number) {
    const auto own = find_pending(number);
    const DeviceJob* job = own != pending_.end() ? &own->job : find_captured(number);
    return job != nullptr &&
           std::any_of(pending_.begin(), own, [&](const Pending& call) { return call.job.goes_before(*job); });
  }

  DeviceJob* find_captured(uint32_t number) {
    const size_t index = number & ~captured_bit;
    return (number & captured_bit) != 0 && index < captured_.size() ? captured_[index].get() : nullptr;
  }

  // Whether to stop waiting for a call's kernel, so that its group can be destroyed. The group has then failed.
  bool is_hopeless(Communicator& communicator, Duration waited) {
    const GroupState& group = communicator.group();
    try {
      stages_.check();
      if (waited > communicator.services().timeout) {
        fail(TUTTI_ERROR_TIMEOUT,
             "The GPU did not reach a call in {} s. Check the work before it on its stream, or raise TUTTI_TIMEOUT.",
             to_seconds(communicator.services().timeout));
      }
    } catch (const Error& error) {
      communicator.fail({error.code(), fmt::format("Group \"{}\", rank {}: {}", group.name, group.rank, error.what())});
    }
    return group.has_failed();
  }

  void serve_kernel(uint32_t number, std::unique_lock<std::mutex>& lock) {
    stages_.begin(number);
    if ((number & captured_bit) == 0) {
      --awaited_kernels_;
      // It is missing where it was given up before its kernel came.
      const auto found = find_pending(number);
      if (found != pending_.end()) run_pending(found, lock);
    } else if (DeviceJob* job = find_captured(number)) {
      record(attempt(lock, [&] { job->run(stages_); }));
    }
    // After a failure stages may be left, and the next call must not share memory with them.
    record(attempt(lock, [&] {
      stages_.drain();
      stages_.end();
    }));
  }

  void run_pending(std::list<Pending>::iterator call, std::unique_lock<std::mutex>& lock) {
    std::exception_ptr failure = attempt(lock, [&] { call->job.run(stages_); });
    if (!call->is_reported) record(std::move(failure));
    pending_.erase(call);
  }

  template <typename Action>
  static std::exception_ptr attempt(std::unique_lock<std::mutex>& lock, Action action) {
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

  void rest(device::Backoff& backoff, std::unique_lock<std::mutex>& lock) {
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

  const device::Device device_;
  void* const native_;
  const MakeGroupFinder make_finder_;
  device::StageQueue stages_;

  std::mutex launch_mutex_;
  std::mutex mutex_;
  std::condition_variable has_news_;
  std::list<Pending> pending_;
  std::vector<std::unique_ptr<DeviceJob>> captured_;
  std::vector<uint32_t> arrived_;  // Kernels that wait to be served.
  uint32_t last_number_ = 0;
  size_t awaited_kernels_ = 0;
  std::exception_ptr failure_;
  bool is_closing_ = false;
  std::jthread progress_;
};

}  // namespace

std::unique_ptr<Stream> make_device_stream(device::Device device, void* native, MakeGroupFinder make_finder) {
  if (device.is_capturing(native)) {
    fail(TUTTI_ERROR_ARGUMENT, "A stream cannot be wrapped while it is captured. Wrap it before the capture begins.");
  }
  device.load_kernel();
  const topology::AtHome at_home;
  return std::make_unique<DeviceStream>(std::move(device), native, make_finder);
}

}  // namespace tutti
