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
    bool orders_replays = true;  // Else a captured order holds only within its graph.
    const Stream* captured_on = nullptr;
  };
  struct Graph {
    std::vector<Work> work;
    std::vector<std::shared_ptr<void>> hooks;
    device::Order replays;
    std::vector<const Stream*> branches;
    std::atomic<size_t> replay_count{0};

    // A replay runs on one thread. So that a missing order between branches shows, each in turn goes as early as it
    // may.
    std::vector<const Work*> next_schedule() {
      const Stream* hurried = branches[replay_count++ % branches.size()];
      std::vector<const Work*> schedule;
      schedule.reserve(work.size());
      for (const Work& item : work) schedule.push_back(&item);
      for (auto first = schedule.begin(); first != schedule.end(); ++first) {
        const auto next = std::find_if(first, schedule.end(), [&](auto* item) { return item->captured_on == hurried; });
        if (next == schedule.end()) break;
        const auto holds_it_up = [&](auto* item) { return item->order != nullptr && item->order == (*next)->order; };
        if (std::none_of(first, next, holds_it_up)) std::rotate(first, next, next + 1);
      }
      return schedule;
    }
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
      work.captured_on = this;
      if (capture_) return capture_->work.push_back(std::move(work));
      queue_.push_back({std::move(work.run), queues_.take_turn(this, {work.order}, true)});
    });
  }
  // A replay keeps its graph alive.
  void replay(const std::shared_ptr<Graph>& graph) {
    queues_.await_room(this);
    update([&] {
      const std::vector<const Work*> schedule = graph->next_schedule();
      for (const Work* work : schedule) {
        device::Order* order = work->orders_replays ? work->order : nullptr;
        queue_.push_back({[graph, work] { work->run(); },
                          queues_.take_turn(this, {order, &graph->replays}, work == schedule.front())});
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

  // One thread captures all of a graph's branches.
  void begin_capture(std::shared_ptr<Graph> graph = std::make_shared<Graph>()) {
    graph->branches.push_back(this);
    update([&] { capture_ = std::move(graph); });
  }
  std::shared_ptr<Graph> capture() {
    const std::lock_guard lock(mutex_);
    return capture_;
  }
  void add_hook(std::shared_ptr<void> hook) {
    update([&] { capture_->hooks.push_back(std::move(hook)); });
  }
  std::shared_ptr<Graph> end_capture() {
    const std::lock_guard lock(mutex_);
    return std::exchange(capture_, nullptr);
  }
  bool is_capturing() { return capture() != nullptr; }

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
