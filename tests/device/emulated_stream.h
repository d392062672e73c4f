// A stream of the emulated device: a thread that runs work in order, or a graph that collects it. Any thread may call.
#pragma once

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "emulated_queues.h"
#include "test_driver.h"

namespace tutti::emulated {

class Stream {
 public:
  struct Work {
    std::function<void()> run;
    device::Order* order = nullptr;
  };
  struct Graph {
    std::vector<Work> work;
    std::vector<std::shared_ptr<void>> hooks;
    device::Order replays;
  };

  Stream(int own_gpu, StreamKind kind) : gpu(own_gpu), queues_(GpuQueues::of(gpu)) { queues_.add_stream(this, kind); }
  ~Stream() {
    synchronize();
    queues_.remove_stream(this);
    update([&] { is_closing_ = true; });
  }

  void add(Work work) {
    if (!is_capturing()) queues_.await_room(this);
    update([&] {
      if (capture_) return capture_->work.push_back(std::move(work));
      queue_.push_back({std::move(work.run), queues_.take_turn(this, {work.order}, true)});
    });
  }
  // A replay keeps its graph alive.
  void replay(const std::shared_ptr<Graph>& graph) {
    queues_.await_room(this);
    update([&] {
      for (const Work& work : graph->work) {
        const bool is_first = &work == &graph->work.front();
        queue_.push_back(
            {[graph, &work] { work.run(); }, queues_.take_turn(this, {work.order, &graph->replays}, is_first)});
      }
    });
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
  std::atomic<int> launches[4] = {};

 private:
  struct Item {
    std::function<void()> run;
    Turn turn;
  };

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
      Item& next = queue_.front();
      const bool drops = condition_ == test::Condition::faulted;
      lock.unlock();
      std::ranges::for_each(next.turn.before, await);
      next.turn.start.set_value();
      if (!drops) next.run();
      lock.lock();
      next.turn.end.set_value();
      queue_.pop_front();
      changed_.notify_all();
    }
  }

  GpuQueues& queues_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> queue_;  // The first is running.
  std::shared_ptr<Graph> capture_;
  test::Condition condition_ = test::Condition::healthy;
  bool is_closing_ = false;
  std::jthread thread_{[this] { work(); }};
};

}  // namespace tutti::emulated
