// A stream of the emulated device: a thread that runs work in order, or a graph that collects it. Any thread may call.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "device/module_table.h"
#include "test_driver.h"

struct tutti::device::Order {
  std::shared_future<void> last;
};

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

  explicit Stream(int own_gpu) : gpu(own_gpu) {}
  ~Stream() {
    synchronize();
    update([&] { is_closing_ = true; });
  }

  void add(Work work) {
    update([&] { capture_ ? capture_->work.push_back(std::move(work)) : enqueue(std::move(work)); });
  }
  // A replay keeps its graph alive.
  void replay(const std::shared_ptr<Graph>& graph) {
    update([&] {
      enqueue({[] {}, &graph->replays});
      for (const Work& work : graph->work) enqueue(work);
      enqueue({[graph] {}, &graph->replays});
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
    std::shared_future<void> before;
    std::promise<void> end;
  };

  template <typename Change>
  void update(Change change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  void enqueue(Work work) {
    static std::mutex orders;
    const std::lock_guard lock(orders);
    Item& item = queue_.emplace_back(Item{std::move(work.run)});
    if (work.order != nullptr) item.before = std::exchange(work.order->last, item.end.get_future().share());
  }

  void work() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return is_closing_ || (!queue_.empty() && condition_ != test::Condition::stalled); });
      if (is_closing_) return;
      Item& next = queue_.front();
      const bool drops = condition_ == test::Condition::faulted;
      lock.unlock();
      if (next.before.valid()) next.before.wait();
      if (!drops) next.run();
      lock.lock();
      next.end.set_value();
      queue_.pop_front();
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> queue_;  // The first is running.
  std::shared_ptr<Graph> capture_;
  test::Condition condition_ = test::Condition::healthy;
  bool is_closing_ = false;
  std::jthread thread_{[this] { work(); }};
};

}  // namespace tutti::emulated
