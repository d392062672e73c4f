#include "engine/gpu/proxy/thread.h"

#include "device/backoff.h"
#include "engine/gpu/proxy/group_proxy.h"
#include "support/thread.h"

namespace tutti {
namespace {

// A launch may be queued behind this much computation.
constexpr Duration longest_proxy_spin = 1s;
// Without calls of its own, a rank still takes its peers' short sends.
constexpr Duration idle_proxy_nap = 5ms;

}  // namespace

ProxyThread::~ProxyThread() {
  is_closing_ = true;
  wake();
}

void ProxyThread::add(std::shared_ptr<GroupProxy> proxy) {
  {
    const std::lock_guard lock(mutex_);
    if (!thread_.joinable()) {
      const topology::AtHome at_home(home_);
      thread_ = start_thread("tutti-proxy", [this] { run(); });
    }
    added_.push_back(std::move(proxy));
  }
  wake();
}

void ProxyThread::wake() {
  if (has_news_.exchange(true)) return;
  const std::lock_guard lock(mutex_);
  news_.notify_one();
}

void ProxyThread::run() {
  for (device::Backoff backoff; !is_closing_;) {
    bool has_moved = take_news(), is_expectant = false;
    proxies_.remove_if([&](const std::shared_ptr<GroupProxy>& proxy) {
      const GroupProxy::Outcome outcome = proxy->serve();
      has_moved |= outcome == GroupProxy::Outcome::moved;
      is_expectant |= proxy->is_expectant();
      return outcome == GroupProxy::Outcome::ended;
    });
    if (has_moved) {
      backoff.note_progress();
    } else if (const Duration time = backoff.next_sleep();
               time == 0ns || (has_own_core_ && is_expectant && backoff.waited() < longest_proxy_spin)) {
      sched_yield();
    } else {
      nap(proxies_.empty() ? 1h : is_expectant ? time : std::min<Duration>(backoff.waited() / 4, idle_proxy_nap));
    }
  }
}

bool ProxyThread::take_news() {
  if (!has_news_ || !has_news_.exchange(false)) return false;
  const std::lock_guard lock(mutex_);
  proxies_.splice(proxies_.end(), added_);
  return true;
}

void ProxyThread::nap(Duration time) {
  std::unique_lock lock(mutex_);
  news_.wait_for(lock, time, [&] { return has_news_ || is_closing_; });
}

}  // namespace tutti
