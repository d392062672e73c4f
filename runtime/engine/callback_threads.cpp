#include "engine/callback_threads.h"

#include <unistd.h>

#include "support/thread.h"
#include "topology/home.h"

namespace tutti {
namespace {

constexpr Duration time_to_count_as_blocked = 5ms;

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
    if (Clock::now() < held_until_) {
      news_.wait_until(lock, Instant(held_until_));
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
    held_until_ = Clock::now() + time_to_count_as_blocked;
    lock.unlock();
    callback.call_back();
    lock.lock();
    --running_;
    if (number == begun_) held_until_ = {};
  }
}

}  // namespace tutti
