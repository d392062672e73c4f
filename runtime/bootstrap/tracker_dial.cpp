#include "bootstrap/tracker_dial.h"

#include <poll.h>

#include <algorithm>
#include <climits>
#include <list>

#include "bootstrap/tracker_wire.h"
#include "peers/admission.h"
#include "peers/sockets.h"
#include "support/text.h"

namespace tutti::tracker {
namespace {

constexpr Duration time_to_greet = 10s;
constexpr Duration longest_dial_sleep = 50ms;
// Two users may have started jobs with the same variables, and the other's tracker soon makes way.
constexpr Duration patience_with_another_key = 10s;

// One address, and the attempts on it. Times count from the start of dialling.
struct Candidate {
  Endpoint endpoint;
  std::optional<IpAddress> address;  // None until the name has resolved.
  std::unique_ptr<Connection> connection;
  Duration due{};  // When to try again, or to give the connection up.
  int failures = 0;
  bool is_foreign = false;
  bool tries_user_key = false;
  std::optional<Duration> foreign_since;
  std::string problem = "no answer";
};

class Dialer {
 public:
  explicit Dialer(const Directions& directions) : directions_(directions) {
    for (const Endpoint& endpoint : directions.endpoints) candidates_.push_back({endpoint});
  }

  std::unique_ptr<Connection> advance(Duration waited) {
    for (Candidate& candidate : candidates_) {
      const bool is_due = !candidate.connection && waited >= candidate.due && !is_spent(candidate);
      if (is_due && !attempt(candidate, waited, [&] { find_addresses(candidate); })) continue;
      // Outside an attempt, since a key file that cannot be used ends the dialling.
      const Secret key = is_due ? choose_key(candidate) : Secret{};
      bool has_arrived = false;
      attempt(candidate, waited, [&] {
        if (is_due) connect(candidate, key, waited);
        if (!candidate.connection) return;
        has_arrived = is_greeted(candidate);
        if (!has_arrived && waited >= candidate.due) throw Error(TUTTI_ERROR_TIMEOUT, "no answer");
      });
      if (!has_arrived) continue;
      if (!candidate.tries_user_key) user_key_.clear();
      return std::move(candidate.connection);
    }
    return nullptr;
  }

  // After `advance` has succeeded. Empty where another key was proven.
  const std::string& proven_user_key() const { return user_key_; }

  // A stopwatch would take a slow name service for a suspended process, and leave its time out.
  Duration time_resolving() const { return time_resolving_; }

  void sleep(Duration waited) const {
    std::vector<pollfd> events;
    Duration time = longest_dial_sleep;
    for (const Candidate& candidate : candidates_) {
      if (!is_spent(candidate)) time = std::min(time, candidate.due - waited);
      if (!candidate.connection) continue;
      const Connection& connection = *candidate.connection;
      events.push_back({connection.socket().get(), static_cast<short>(connection.has_output() ? POLLOUT : POLLIN)});
    }
    const timespec limit = to_timespec(std::max(time, Duration{}));
    ppoll(events.data(), events.size(), &limit, nullptr);
  }

  void throw_if_hopeless(Duration waited, Duration timeout) const {
    const auto all = [&](auto holds) { return std::all_of(candidates_.begin(), candidates_.end(), holds); };
    const auto has_had_another_key = [&](const Candidate& candidate) {
      return candidate.foreign_since &&
             waited - *candidate.foreign_since > std::min(patience_with_another_key, timeout / 2);
    };
    if (directions_.are_guesses ? !user_key_.empty() && std::ranges::any_of(candidates_, has_had_another_key)
                                : all([](const Candidate& candidate) { return candidate.is_foreign; })) {
      fail(TUTTI_ERROR_SETTING, "init: cannot join the tracker at {}. {}", problems(),
           directions_.may_use_user_key ? remedy_without_secret : "Check TUTTI_SECRET and TUTTI_TRACKER.");
    }
    const char* remedy = directions_.are_guesses ? "Rank 0 runs it: check that it calls init, and MASTER_ADDR"
                                                 : "Check that it runs, and TUTTI_TRACKER";
    if (all([&](const Candidate& candidate) { return is_spent(candidate); })) {
      fail(TUTTI_ERROR_NETWORK, "init: cannot reach the tracker in {} attempt(s) (TUTTI_TRACKER_RETRIES) at {}. {}.",
           candidates_.front().failures, problems(), remedy);
    }
    if (waited > timeout) {
      fail(TUTTI_ERROR_TIMEOUT, "init: cannot reach the tracker within {} s (TUTTI_TIMEOUT) at {}. {}.",
           to_seconds(timeout), problems(), remedy);
    }
  }

 private:
  // False where the step has failed.
  template <typename Step>
  bool attempt(Candidate& candidate, Duration waited, Step step) {
    try {
      step();
      return true;
    } catch (const Error& error) {
      candidate.connection = nullptr;
      candidate.problem = error.what();
      candidate.is_foreign = error.code() == TUTTI_ERROR_SETTING;
      // Behind loopback there may be a tracker that also listens beyond it.
      const bool has_key_left =
          candidate.is_foreign && directions_.may_use_user_key && !candidate.tries_user_key && has_user_key();
      candidate.tries_user_key = has_key_left;
      candidate.due = has_key_left ? waited : waited + pause_after(++candidate.failures, waited);
      if (!candidate.is_foreign) candidate.foreign_since.reset();
      if (candidate.is_foreign && !candidate.foreign_since) candidate.foreign_since = waited;
      if (has_key_left) candidate.is_foreign = false;
      return false;
    }
  }

  Secret choose_key(Candidate& candidate) {
    if (directions_.may_use_user_key && !may_go_without_secret(candidate.address.value_or(IpAddress())))
      candidate.tries_user_key = true;
    if (!candidate.tries_user_key) return directions_.key;
    if (user_key_.empty()) user_key_ = user_key();
    return make_key(user_key_, directions_.job);
  }

  bool is_spent(const Candidate& candidate) const { return candidate.failures > directions_.retries.value_or(INT_MAX); }

  // Without a count of retries, a tracker that comes late costs an eighth more than its lateness.
  Duration pause_after(int failures, Duration waited) const {
    if (directions_.retries) return 1s * (1 << std::min(failures - 1, 6));
    return std::clamp<Duration>(waited / 8, 1ms, 1s);
  }

  void find_addresses(Candidate& candidate) {
    if (candidate.address) return;
    const Instant start = Clock::now();
    try {
      for (const IpAddress& address : resolve(candidate.endpoint)) {
        if (candidate.address) candidates_.push_back({{address.text(), address.port}, address});
        if (!candidate.address) candidate.address = address;
      }
    } catch (const Error&) {
      time_resolving_ += Clock::now() - start;
      throw;
    }
  }

  void connect(Candidate& candidate, const Secret& key, Duration waited) {
    candidate.is_foreign = false;
    const IpAddress target = candidate.address.value_or(IpAddress());
    Descriptor socket = dial_tcp(target);
    if (!socket) throw socket_error(errno);
    // While nobody listens, the kernel may pick that very port for this end, and join the socket to itself.
    const IpAddress own = local_address_of(socket);
    if (own.port == target.port && own.same_ip(target)) throw socket_error(ECONNREFUSED);
    tune_tcp(socket);
    keep_alive(socket);
    const Handshake handshake = Handshake::as_dialer(key, 0, job_tag(directions_.job));
    candidate.connection = std::make_unique<Connection>(std::move(socket), handshake, handshake.hello());
    candidate.due = waited + time_to_greet;
  }

  static bool is_greeted(Candidate& candidate) {
    Connection& connection = *candidate.connection;
    try {
      connection.shake_hands();
    } catch (const Error& error) {
      if (error.code() != TUTTI_ERROR_NETWORK || !connection.has_sent()) throw;
      fail(TUTTI_ERROR_SETTING, "it has another secret, or is not this job's tracker");
    }
    connection.flush();
    return connection.is_proven() && connection.receive();
  }

  std::string problems() const {
    std::vector<std::string> parts;
    for (const Candidate& candidate : candidates_) {
      parts.push_back(fmt::format("{} ({})", printable(candidate.endpoint.text()), candidate.problem));
    }
    return join(parts);
  }

  const Directions& directions_;
  std::list<Candidate> candidates_;  // It grows while it is walked.
  Duration time_resolving_{};
  std::string user_key_;
};

}  // namespace

std::vector<Endpoint> parse_address(std::string_view text) {
  std::vector<Endpoint> endpoints = parse_endpoints(text);
  if (endpoints.empty())
    fail(TUTTI_ERROR_SETTING, "TUTTI_TRACKER={} is not host:port. Write it like node1:9091 or [fd00::1]:9091.",
         printable(text));
  return endpoints;
}

std::unique_ptr<Connection> dial(const Directions& directions, Duration timeout,
                                 const std::function<void(Duration)>& check, std::string* proven_user_key) {
  Dialer dialer(directions);
  for (Stopwatch stopwatch;;) {
    const Duration waited = stopwatch.lap() + dialer.time_resolving();
    if (std::unique_ptr<Connection> connection = dialer.advance(waited)) {
      if (proven_user_key != nullptr) *proven_user_key = dialer.proven_user_key();
      return connection;
    }
    check(waited);
    dialer.throw_if_hopeless(waited, timeout);
    dialer.sleep(waited);
  }
}

}  // namespace tutti::tracker
