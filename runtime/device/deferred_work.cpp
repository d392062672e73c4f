#include "device/deferred_work.h"

#include <condition_variable>
#include <list>
#include <mutex>
#include <vector>

#include "support/thread.h"

namespace tutti::device {
namespace {

void run_and_drop(std::function<void()>& work) {
  try {
    work();
  } catch (...) {  // NOLINT(bugprone-empty-catch): a GPU that has failed says so to its streams.
  }
  // What it holds may bring more work as it goes.
  work = nullptr;
}

struct DeferredWork {
  std::mutex mutex;
  std::condition_variable went_idle;
  std::list<std::function<void()>> queue;
  bool is_working = false;
  std::list<Instant> starts_aside;  // Of the threads that are still there, oldest first.
  std::vector<std::shared_ptr<void>> kept;

  void work() {
    std::unique_lock lock(mutex);
    while (!queue.empty()) {
      std::function<void()> next = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      run_and_drop(next);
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

void start_aside(std::function<void()> work) noexcept try {
  const std::lock_guard lock(deferred_work().mutex);
  std::list<Instant> start{Clock::now()};
  start_thread("tutti-free", [work = std::move(work), own = start.begin()]() mutable {
    run_and_drop(work);
    const std::lock_guard ending(deferred_work().mutex);
    deferred_work().starts_aside.erase(own);
    deferred_work().went_idle.notify_all();
  }).detach();
  deferred_work().starts_aside.splice(deferred_work().starts_aside.end(), start);
} catch (...) {  // NOLINT(bugprone-empty-catch): without a thread the memory is not given back.
}

void settle(Duration patience) {
  DeferredWork& all = deferred_work();
  const Instant long_ago = Clock::now() - patience;
  std::unique_lock lock(all.mutex);
  all.went_idle.wait_for(lock, patience, [&] {
    return !all.is_working && (all.starts_aside.empty() || all.starts_aside.back() < long_ago);
  });
}

void keep_for_good(std::shared_ptr<void> held) {
  const std::lock_guard lock(deferred_work().mutex);
  deferred_work().kept.push_back(std::move(held));
}

}  // namespace tutti::device
