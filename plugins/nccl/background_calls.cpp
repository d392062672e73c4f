#include "background_calls.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "../common/blocked_signals.h"
#include "library.h"

namespace tutti::nccl {
namespace {

constexpr auto patience_at_close = std::chrono::seconds(1);

// HPC-X's UCX layer keeps a worker for each pthread_t until all comms are closed, and miscounts if an idle one is
// taken up again. The C library hands out an ended thread's pthread_t anew only once it is detached, so that waits
// until no thread of any rank in this process runs.
class Threads {
 public:
  static Threads& of_this_process() {
    static Threads& threads = *new Threads;  // Never destroyed: a thread may be stuck in the plugin at exit.
    return threads;
  }

  void start(std::function<void()> body) {
    const plugin::BlockedSignals blocked;
    const std::lock_guard lock(mutex_);
    threads_.emplace_back(std::move(body));
    ++running_;
  }

  void note_end() {
    const std::lock_guard lock(mutex_);
    if (--running_ > 0) return;
    for (std::thread& thread : threads_) thread.detach();
    threads_.clear();
  }

 private:
  std::mutex mutex_;
  std::vector<std::thread> threads_;
  int running_ = 0;
};

}  // namespace

struct BackgroundCalls::Shared {
  std::mutex mutex;
  std::condition_variable ended;
  int running = 0;
  const tutti_net_host_t* host = nullptr;  // Null once the endpoint has closed.

  static void log(void* user, tutti_net_log_level_t level, const char* message) {
    Shared& self = *static_cast<Shared*>(user);
    const std::lock_guard lock(self.mutex);
    if (self.host != nullptr) self.host->log(self.host->user, level, message);
  }
};

BackgroundCalls::BackgroundCalls(const tutti_net_host_t& host) : shared_(std::make_shared<Shared>()) {
  shared_->host = &host;
}

BackgroundCalls::~BackgroundCalls() {
  std::unique_lock lock(shared_->mutex);
  shared_->ended.wait_for(lock, patience_at_close, [&] { return shared_->running == 0; });
  shared_->host = nullptr;
}

BackgroundCalls::Done BackgroundCalls::start(std::function<void()> task) {
  Thread thread(*this);
  thread.run(std::move(task));
  return thread.end(nullptr);
}

struct BackgroundCalls::Thread::Inbox {
  // Gives false after the last.
  bool run_next(const tutti_net_host_t& host) {
    std::unique_lock lock(mutex);
    changed.wait(lock, [&] { return task || is_ending; });
    // Declared first, since destroying the others may call the plugin.
    const LogScope scope(host);
    reserve_standard_descriptors();
    const std::function<void()> work = std::exchange(task, nullptr);
    const std::shared_ptr<void> last = work ? nullptr : std::move(owned);
    lock.unlock();
    if (work) work();
    return work != nullptr;
  }

  std::mutex mutex;
  std::condition_variable changed;
  std::function<void()> task;
  bool is_ending = false;
  std::shared_ptr<void> owned;
  std::atomic<bool> is_done = false;
};

BackgroundCalls::Thread::Thread(BackgroundCalls& calls) : inbox_(std::make_shared<Inbox>()) {
  const std::lock_guard lock(calls.shared_->mutex);
  Threads::of_this_process().start([shared = calls.shared_, inbox = inbox_] {
    const tutti_net_host_t relay{.user = shared.get(), .log = Shared::log};
    while (inbox->run_next(relay)) {
    }
    Threads::of_this_process().note_end();
    // Release: publishes the tasks' work to the acquire of whoever holds the Done.
    inbox->is_done.store(true, std::memory_order_release);
    const std::lock_guard ending(shared->mutex);
    --shared->running;
    shared->ended.notify_all();
  });
  ++calls.shared_->running;
}

void BackgroundCalls::Thread::run(std::function<void()> task) {
  const std::lock_guard lock(inbox_->mutex);
  inbox_->task = std::move(task);
  inbox_->changed.notify_one();
}

BackgroundCalls::Done BackgroundCalls::Thread::end(std::shared_ptr<void> owned) noexcept {
  const std::lock_guard lock(inbox_->mutex);
  if (!std::exchange(inbox_->is_ending, true)) inbox_->owned = std::move(owned);
  inbox_->changed.notify_one();
  return {inbox_, &inbox_->is_done};
}

}  // namespace tutti::nccl
