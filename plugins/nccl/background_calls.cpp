#include "background_calls.h"

#include <chrono>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "library.h"

namespace tutti::nccl {
namespace {

constexpr auto patience_at_close = std::chrono::seconds(1);

// A new thread inherits the mask, so the program's signals never go to it.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  BlockedSignals(const BlockedSignals&) = delete;

 private:
  sigset_t before_;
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
  const auto done = std::make_shared<std::atomic<bool>>(false);
  const BlockedSignals blocked;
  const std::lock_guard lock(shared_->mutex);
  std::thread([shared = shared_, done, work = std::move(task)]() mutable {
    const tutti_net_host_t relay{.user = shared.get(), .log = Shared::log};
    const LogScope scope(relay);
    {
      const StandardDescriptorGuard guard;
      work();
      work = nullptr;
    }
    done->store(true, std::memory_order_release);
    const std::lock_guard ending(shared->mutex);
    --shared->running;
    shared->ended.notify_all();
  }).detach();
  ++shared_->running;
  return done;
}

}  // namespace tutti::nccl
