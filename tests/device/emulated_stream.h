// A stream of the emulated device: a thread that runs work in order, or a graph that collects it. Any thread may call.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "test_driver.h"

namespace tutti::emulated {

class Stream {
 public:
  using Work = std::function<void(Stream& runner)>;
  struct Graph {
    std::vector<Work> work;
    std::vector<std::shared_ptr<void>> hooks;
  };

  explicit Stream(int own_gpu) : gpu(own_gpu) {}
  ~Stream() {
    synchronize();
    update([&] { is_closing_ = true; });
  }

  void add(Work work) {
    update([&] { capture_ ? capture_->work.push_back(std::move(work)) : queue_.push_back(std::move(work)); });
  }
  void synchronize() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return queue_.empty(); });
  }
  bool is_idle() {
    const std::lock_guard lock(mutex_);
    return queue_.empty();
  }

  void begin_capture() {
    update([&] { capture_ = std::make_shared<Graph>(); });
  }
  void add_hook(std::shared_ptr<void> hook) {
    update([&] { capture_->hooks.push_back(std::move(hook)); });
  }
  std::shared_ptr<Graph> end_capture() {
    const std::lock_guard lock(mutex_);
    return std::exchange(capture_, nullptr);
  }
  bool is_capturing() {
    const std::lock_guard lock(mutex_);
    return capture_ != nullptr;
  }

  void set_condition(test::Condition condition) {
    update([&] { condition_ = condition; });
  }
  const char* problem_if(test::Condition condition) {
    const std::lock_guard lock(mutex_);
    return condition_ == condition ? "an injected fault" : nullptr;
  }

  const int gpu;
  std::atomic<int> launches[3] = {};
  std::atomic<bool> is_at_a_gate{false};

 private:
  template <typename Change>
  void update(Change change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  void work() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return is_closing_ || (!queue_.empty() && condition_ != test::Condition::stalled); });
      if (is_closing_) return;
      if (condition_ != test::Condition::faulted) {
        const Work& next = queue_.front();
        lock.unlock();
        next(*this);
        lock.lock();
      }
      queue_.pop_front();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Work> queue_;  // The first is running.
  std::shared_ptr<Graph> capture_;
  test::Condition condition_ = test::Condition::healthy;
  bool is_closing_ = false;
  std::jthread thread_{[this] { work(); }};
};

}  // namespace tutti::emulated
