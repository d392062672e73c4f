// The one thread of a rank that serves the proxies of all its groups. It starts with the first of them. Any thread may
// call.
//
// A kernel cannot wake it, so it polls: without a pause while calls are expected and it has a core to itself, and
// between naps otherwise.
#pragma once

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <thread>

#include "support/clock.h"
#include "topology/home.h"

namespace tutti {

class GroupProxy;

class ProxyThread {
 public:
  explicit ProxyThread(bool has_own_core) : has_own_core_(has_own_core) {}
  // Its proxies must be closed.
  ~ProxyThread();
  ProxyThread(const ProxyThread&) = delete;
  ProxyThread& operator=(const ProxyThread&) = delete;

  void add(std::shared_ptr<GroupProxy> proxy);
  void wake();

 private:
  void run();
  // Whether there was any.
  bool take_news();
  void nap(Duration time);

  const bool has_own_core_;
  const topology::Home home_ = topology::home_of_this_thread();
  std::atomic<bool> has_news_{false};
  std::list<std::shared_ptr<GroupProxy>> proxies_;  // The thread's own.

  std::mutex mutex_;
  std::condition_variable news_;
  std::list<std::shared_ptr<GroupProxy>> added_;
  std::atomic<bool> is_closing_{false};
  std::jthread thread_;
};

}  // namespace tutti
