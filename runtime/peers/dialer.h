// Reaches a rank, a tracker or a reducer. It tries several addresses side by side and takes the first that works, so
// one that is unreachable, or that leads somewhere else from here, costs little. As it stands it tries each once and
// asks for no proof; a subclass says what to prove and when to try again. Only the name service blocks. One thread
// calls, and times count from the start of dialling, on a clock of the caller's choice.
#pragma once

#include <poll.h>

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "peers/connection.h"
#include "peers/endpoints.h"

namespace tutti {

class Dialer {
 public:
  static constexpr Duration never = Duration::max();

  struct Pace {
    Duration stagger = 200ms;    // Between the starts of attempts, unless one fails.
    Duration patience = never;   // With one attempt.
    bool avoids_pacing = false;  // As for dial_tcp.
  };

  struct Target {
    Endpoint endpoint;                 // Without a port, the name of an abstract Unix socket.
    std::optional<IpAddress> address;  // None until the name has resolved.
    Descriptor socket;                 // Until a connection takes it.
    std::unique_ptr<Connection> connection;
    Duration due{};            // When to try again, or to give the attempt up.
    bool has_reached = false;  // The last attempt found a listener.
    bool tries_user_key = false;
    int failures = 0;
    Error problem{TUTTI_ERROR_TIMEOUT, "no answer"};
    int repeats = 0;           // How many failures in a row have had the problem's code,
    Duration problem_since{};  // and since when.

    bool is_active() const { return socket || connection; }
  };

  explicit Dialer(const Pace& pace) : pace_(pace) {}
  virtual ~Dialer() = default;

  // The best first.
  void add(const Endpoint& endpoint) { targets_.push_back({endpoint}); }
  void add(const IpAddress& address) { targets_.push_back({{address.text(), address.port}, address}); }
  const std::list<Target>& targets() const { return targets_; }

  // The target that works, or null so far. The caller takes its connection, or without a handshake its socket.
  Target* advance(Duration now);
  // Adds what to wait for, and returns when to advance at the latest.
  Duration watch(std::vector<pollfd>& events) const;
  bool is_spent() const;
  // "host:port (problem)" for each target.
  std::string problems() const;
  // A stopwatch would take a slow name service for a suspended process, and leave its time out.
  Duration time_resolving() const { return time_resolving_; }

 protected:
  // These two end the dialling where they throw.
  virtual std::optional<Handshake> handshake_with(Target& /*target*/) { return {}; }
  virtual Duration pause_after_failure(Target& /*target*/, Duration /*now*/) { return never; }
  // Whether the connection is ready. What it throws is the target's problem.
  virtual bool shake_hands(Connection& connection);

 private:
  template <typename Step>
  bool attempt(Target& target, Duration now, Step step);
  void start(Target& target, Duration now);
  void find_addresses(Target& target);

  Pace pace_;
  std::list<Target> targets_;  // It grows while it is walked.
  Duration next_start_{};
  Duration time_resolving_{};
};

}  // namespace tutti
