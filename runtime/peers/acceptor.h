// Accepts control connections, and hands on those that prove the job's secret. Strangers cost a bounded number of
// sockets and delay nobody. Only the control thread calls.
#pragma once

#include <poll.h>

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "peers/connection.h"
#include "peers/roster.h"
#include "peers/sockets.h"
#include "support/clock.h"
#include "support/log.h"

namespace tutti {

class Acceptor {
 public:
  Acceptor(const Roster& roster, Listeners listeners, const Log& log)
      : roster_(roster), listeners_(std::move(listeners)), log_(log) {}

  const std::vector<Interface>& interfaces() const { return listeners_.interfaces; }
  // `take` moves each proven connection away. If it throws before that, it is offered the connection again.
  void advance(const std::function<void(std::unique_ptr<Connection>&)>& take);
  // Adds what to wait for, and returns when to advance at the latest.
  Instant watch(std::vector<pollfd>& events) const;

 private:
  struct Unproven {
    std::unique_ptr<Connection> connection;
    Instant deadline;
  };

  void accept_from(const Descriptor& listener, bool is_tcp);

  const Roster& roster_;
  Listeners listeners_;
  const Log& log_;
  std::deque<Unproven> unproven_;  // Oldest first.
  Instant paused_until_{};
};

}  // namespace tutti
