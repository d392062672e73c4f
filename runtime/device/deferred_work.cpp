#include "device/deferred_work.h"

#include <condition_variable>
#include <list>
#include <mutex>
#include <vector>

#include "support/thread.h"

namespace tutti::device {
namespace {

struct DeferredWork {
  std::mutex mutex;
  std::condition_variable went_idle;
  std::list<std::function<void()>> queue;
  bool is_working = false;
  std::vector<std::shared_ptr<void>> kept;

  void work() {
    std::unique_lock lock(mutex);
    while (!queue.empty()) {
      std::function<void()> next = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      try {
        next();
      } catch (...) {  // NOLINT(bugprone-empty-catch): a GPU that has failed says so to its streams.
      }
      // What it holds may bring more work as it goes.
      next = nullptr;
      lock.lock();
    }
    is_working = false;
    went_idle.notify_all();
  }
};

// Never destroyed, since a driver may end graphs while the process exits. Making it needs no memory, since
// destructors use it.
DeferredWork& deferred_work() {
  alignas(DeferredWork) static std::byte place[sizeof(DeferredWork)];
  static auto* const only = new (place) DeferredWork;
  return *only;
}

}  // namespace

void later(std::function<void()> work) noexcept try {
  const std::lock_guard lock(deferred_work().mutex);
  deferred_work().queue.push_back(std::move(work));
  if (deferred_work().is_working) return;
  start_thread("tutti-deferred", [] { deferred_work().work(); }).detach();
  deferred_work().is_working = true;
} catch (...) {  // NOLINT(bugprone-empty-catch): without a thread the work waits for the next call.
}

void settle(Duration patience) {
  std::unique_lock lock(deferred_work().mutex);
  deferred_work().went_idle.wait_for(lock, patience, [] { return !deferred_work().is_working; });
}

void keep_for_good(std::shared_ptr<void> held) {
  const std::lock_guard lock(deferred_work().mutex);
  deferred_work().kept.push_back(std::move(held));
}

}  // namespace tutti::device
