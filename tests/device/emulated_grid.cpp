#include "emulated_grid.h"

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace tutti::emulated {
namespace {

class Worker {
 public:
  ~Worker() {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
    changed_.notify_all();
  }

  void start(std::function<void()> job) {
    const std::lock_guard lock(mutex_);
    job_ = std::move(job);
    changed_.notify_all();
  }
  void wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !job_; });
  }

 private:
  void work() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return is_closing_ || job_; });
      if (is_closing_) return;
      lock.unlock();
      job_();
      lock.lock();
      job_ = nullptr;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::function<void()> job_;
  bool is_closing_ = false;
  std::jthread thread_{[this] { work(); }};
};

}  // namespace

void run_side_by_side(uint32_t count, const std::function<void(uint32_t)>& body) {
  thread_local std::vector<std::unique_ptr<Worker>> workers;
  for (uint32_t i = 1; i < count; ++i) {
    if (workers.size() < i) workers.push_back(std::make_unique<Worker>());
    workers[i - 1]->start([&body, i] { body(i); });
  }
  body(0);
  for (uint32_t i = 1; i < count; ++i) workers[i - 1]->wait();
}

}  // namespace tutti::emulated
