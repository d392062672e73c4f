// An epoll set, for a server whose work must grow with its events and not with its sockets. Failures throw.
#pragma once

#include <sys/epoll.h>

#include <algorithm>
#include <span>
#include <vector>

#include "support/clock.h"
#include "support/descriptor.h"

namespace tutti {

class Poller {
 public:
  // Events carry `id` as data.u64. A second call for one descriptor replaces the first.
  void watch(int fd, uint64_t id, uint32_t events) const {
    epoll_event event{.events = events, .data = {.u64 = id}};
    if (epoll_ctl(set_.get(), EPOLL_CTL_MOD, fd, &event) != 0 && epoll_ctl(set_.get(), EPOLL_CTL_ADD, fd, &event) != 0)
      fail_system("watch a socket");
  }

  // By rising id, and valid until the next call.
  std::span<const epoll_event> wait(Instant until, size_t most_events) {
    events_.resize(most_events);
    const auto time = std::chrono::ceil<std::chrono::milliseconds>(std::max<Duration>(until - Clock::now(), {}));
    const int count =
        epoll_wait(set_.get(), events_.data(), static_cast<int>(most_events), static_cast<int>(time / 1ms));
    if (count < 0 && errno != EINTR) fail_system("wait for the sockets");
    const std::span ready(events_.data(), static_cast<size_t>(std::max(count, 0)));
    std::ranges::sort(ready, {}, [](const epoll_event& event) -> uint64_t { return event.data.u64; });
    return ready;
  }

 private:
  Descriptor set_ = Descriptor::checked(epoll_create1(EPOLL_CLOEXEC), "create an epoll set");
  std::vector<epoll_event> events_;
};

}  // namespace tutti
