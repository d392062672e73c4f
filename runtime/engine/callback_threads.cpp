#include "engine/callback_threads.h"

#include <unistd.h>

#include "support/thread.h"
#include "topology/home.h"

namespace tutti {
namespace {

constexpr Duration time_to_count_as_blocked = 5ms;
constexpr Duration long_time_in_the_queue = 20ms;

}  // namespace

std::shared_ptr<CallbackThreads> CallbackThreads::share() {
  struct Shared {
    std::mutex mutex;
    std::weak_ptr<CallbackThreads> threads;
    pid_t process = 0;  // A forked child has none of its parent's threads.
  };
  static auto* const shared = new Shared;
  const std::lock_guard lock(shared->mutex);
  std::shared_ptr<CallbackThreads> threads = shared->process == getpid() ? shared->threads.lock() : nullptr;
  if (!threads) shared->threads = threads = std::make_shared<CallbackThreads>();
  shared->process = getpid();
  return threads;
}

CallbackThreads::~CallbackThreads() {
  const std::lock_guard lock(mutex_);
  is_closing_ = true;
  news_.notify_all();
}

void CallbackThreads::start() {
  const std::lock_guard lock(mutex_);
  if (!threads_.empty()) return;
  const topology::AtHome at_home;
  add_thread();
}

void CallbackThreads::add_thread() {
  threads_.reserve(threads_.size() + 1);
  threads_.push_back(start_thread("tutti-callback", [this] { work(); }));
}

void CallbackThreads::post(Callback& callback) noexcept {
  const std::lock_guard lock(mutex_);
  callback.posted_at = Clock::now();
  queue_.push_back(callback);
  news_.notify_one();
}

void CallbackThreads::work() {
  std::unique_lock lock(mutex_);
  while (!is_closing_) {
    if (queue_.empty()) {
      news_.wait(lock);
      continue;
    }
    // The more that have blocked, and the longer the queue has stood, the sooner another counts as blocked too.
    const Instant now = Clock::now();
    const int haste =
        std::max(static_cast<int>(running_), 1) * (now - queue_.front().posted_at > long_time_in_the_queue ? 4 : 1);
    if (const Instant due = latest_began_at_ + time_to_count_as_blocked / haste; now < due) {
      news_.wait_until(lock, due);
      continue;
    }
    Callback& callback = queue_.front();
    queue_.pop_front();
    try {
      if (++running_ == threads_.size()) add_thread();
    } catch (const std::exception&) {
      // The others then wait for this one.
    }
    if (!queue_.empty()) news_.notify_one();
    const uint64_t number = ++begun_;
    latest_began_at_ = now;
    lock.unlock();
    callback.call_back();
    lock.lock();
    --running_;
    if (number == begun_) latest_began_at_ = {};
  }
}

}  // namespace tutti
