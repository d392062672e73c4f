// Reaches one rank. It tries the rank's addresses a moment apart and takes the first that proves to be that rank, so
// an address that is unreachable, or that leads somewhere else from here, costs little. Only the control thread calls.
#pragma once

#include <poll.h>

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "peers/connection.h"
#include "peers/roster.h"
#include "support/clock.h"

namespace tutti {

class Dialer {
 public:
  Dialer(const Roster& roster, std::span<const Interface> own_interfaces, int peer_rank);

  // The proven connection, or null so far. Throws once every address has failed: TUTTI_ERROR_PEER where the rank's
  // host says that it is no longer there.
  std::unique_ptr<Connection> advance();
  bool has_reached_host() const;
  // Adds what to wait for, and returns when to advance at the latest.
  Instant watch(std::vector<pollfd>& events) const;

 private:
  struct Target {
    std::optional<IpAddress> address;  // None: the Unix socket.
    int tries_left = 20;
    bool has_failed = false;
  };
  struct Attempt {
    Target target;
    std::unique_ptr<Connection> connection;
  };

  void start(Target target);
  void note_failure(Target target, bool was_busy, const Error& cause);
  [[noreturn]] void give_up() const;

  const Roster& roster_;
  std::span<const Interface> own_interfaces_;
  int peer_rank_;
  std::list<Target> untried_;
  std::list<Attempt> attempts_;
  Instant next_start_{};
  Instant give_up_at_;
  bool was_refused_ = false;
  std::map<std::string, std::string> failures_;  // By address.
};

}  // namespace tutti
