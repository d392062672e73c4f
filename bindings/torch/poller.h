// Requests have no callbacks, so one thread of the process looks at those whose future the program wants. It lives only
// while there are any. Any thread may call.
#pragma once

#include <pthread.h>

#include <condition_variable>
#include <functional>
#include <list>
#include <thread>

#include "patience.h"

namespace tutti::pytorch {

class Poller {
 public:
  // `look` neither blocks nor throws, and is called until it gives true.
  static void add(std::function<bool()> look) {
    Poller& poller = *of_process();
    const std::lock_guard lock(poller.mutex_);
    if (!poller.is_running_) std::thread([&poller] { poller.run(); }).detach();
    poller.is_running_ = true;
    poller.added_.push_back(std::move(look));
    poller.has_news_.notify_one();
  }

 private:
  // Never destroyed, since its thread may outlive `main`. A forked child lacks that thread, and starts afresh.
  static Poller*& of_process() {
    static Poller* poller = [] {
      pthread_atfork(nullptr, nullptr, [] { of_process() = new Poller; });
      return new Poller;
    }();
    return poller;
  }

  void run() {
    pthread_setname_np(pthread_self(), "tutti-futures");
    std::list<std::function<bool()>> looks;
    Clock::time_point last_news;
    for (std::unique_lock lock(mutex_); is_running_; is_running_ = !looks.empty() || !added_.empty()) {
      if (!added_.empty()) last_news = Clock::now();
      looks.splice(looks.end(), added_);
      lock.unlock();
      if (looks.remove_if([](const auto& look) { return look(); }) != 0) last_news = Clock::now();
      lock.lock();
      if (added_.empty()) has_news_.wait_for(lock, Patience::pause_after(Clock::now() - last_news));
    }
  }

  std::mutex mutex_;
  std::condition_variable has_news_;
  std::list<std::function<bool()>> added_;
  bool is_running_ = false;
};

}  // namespace tutti::pytorch
