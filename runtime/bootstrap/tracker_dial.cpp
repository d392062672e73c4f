#include "bootstrap/tracker_dial.h"

#include <algorithm>

#include "support/text.h"
#include "support/user_key.h"

namespace tutti::tracker {
namespace {

constexpr Duration time_to_greet = 10s;
constexpr Duration longest_rest = 50ms;
// Two users may have started jobs with the same variables, and the other's tracker soon makes way.
constexpr Duration patience_with_another_key = 10s;

constexpr const char* remedy_without_secret =
    "TUTTI_SECRET is unset here, and the key file ~/.tutti/key stands in only where hosts share a home. Give every "
    "process of the job the same TUTTI_SECRET, or copy that file to all hosts.";
constexpr const char* remedy_with_encryption =
    "TUTTI_ENCRYPT=1 needs a secret that no eavesdropper has, and this job's is unset or has travelled unencrypted, so "
    "the key file ~/.tutti/key is added. Copy that file to all hosts, and give the tracker the TUTTI_ENCRYPT and "
    "TUTTI_SECRET that the ranks have.";

class TrackerDialer final : public Dialer {
 public:
  explicit TrackerDialer(const Directions& directions)
      : Dialer({.stagger = {}, .patience = time_to_greet}), directions_(directions) {
    for (const Endpoint& endpoint : directions.endpoints) add(endpoint);
  }

  const std::string& tried_user_key() const { return user_key_; }
  // Of the last tracker that has greeted.
  bool is_loopback_only() const { return is_loopback_only_; }

  void throw_if_hopeless(Duration waited, Duration timeout) const {
    const auto is_foreign = [](const Target& target) { return has_another_key(target) && !target.tries_user_key; };
    const auto has_long_had_another_key = [&](const Target& target) {
      return has_another_key(target) &&
             waited - target.problem_since > std::min(patience_with_another_key, timeout / 2);
    };
    if (directions_.are_guesses ? !user_key_.empty() && std::ranges::any_of(targets(), has_long_had_another_key)
                                : std::ranges::all_of(targets(), is_foreign)) {
      fail(TUTTI_ERROR_SETTING, "init: cannot join the tracker at {}. {}", problems(),
           directions_.unfit_secret       ? remedy_with_encryption
           : directions_.may_use_user_key ? remedy_without_secret
                                          : fmt::format("Check TUTTI_SECRET and {}.", directions_.source));
    }
    const std::string remedy = directions_.are_guesses ? "Rank 0 runs it: check that it calls init, and MASTER_ADDR"
                                                       : fmt::format("Check that it runs, and {}", directions_.source);
    if (is_spent()) {
      fail(TUTTI_ERROR_NETWORK, "init: cannot reach the tracker in {} attempt(s) (TUTTI_TRACKER_RETRIES) at {}. {}.",
           targets().front().failures, problems(), remedy);
    }
    if (waited > timeout) {
      fail(TUTTI_ERROR_TIMEOUT, "init: cannot reach the tracker within {} s (TUTTI_TIMEOUT) at {}. {}.",
           to_seconds(timeout), problems(), remedy);
    }
  }

 private:
  static bool has_another_key(const Target& target) { return target.problem.code() == TUTTI_ERROR_SETTING; }

  std::optional<Handshake> handshake_with(Target& target) override {
    keep_alive(target.socket);
    target.tries_user_key |= directions_.may_use_user_key && !(target.address && target.address->is_loopback());
    target.tries_user_key |= directions_.unfit_secret.has_value();
    if (target.tries_user_key && user_key_.empty()) user_key_ = user_key();
    const Secret key = target.tries_user_key
                           ? make_key(directions_.unfit_secret.value_or("") + user_key_, directions_.job)
                           : directions_.key;
    return Handshake::as_dialer(key, 0, job_tag(directions_.job), directions_.encrypts);
  }

  bool shake_hands(Connection& connection) override {
    try {
      connection.shake_hands();
    } catch (const Error& error) {
      if (error.code() != TUTTI_ERROR_NETWORK) throw;
      fail(TUTTI_ERROR_SETTING, "it has another secret, or is not this job's tracker");
    }
    connection.flush();
    const std::optional<Message> greeting = connection.is_proven() ? connection.receive() : std::nullopt;
    if (greeting) is_loopback_only_ = greeting->body == begin(Kind::greeting).put_flag(true).bytes();
    return greeting.has_value();
  }

  Duration pause_after_failure(Target& target, Duration waited) override {
    // Behind loopback there may be a tracker that also listens beyond it.
    target.tries_user_key =
        has_another_key(target) && directions_.may_use_user_key && !target.tries_user_key && has_user_key();
    if (target.tries_user_key) {
      --target.failures;
      return {};
    }
    // Without a count of retries, a tracker that comes late costs an eighth more than its lateness.
    if (!directions_.retries) return std::clamp<Duration>(waited / 8, 1ms, 1s);
    return target.failures > *directions_.retries ? never : 1s * (1 << std::min(target.failures - 1, 6));
  }

  const Directions& directions_;
  std::string user_key_;
  bool is_loopback_only_ = false;
};

}  // namespace

std::vector<Endpoint> parse_address(std::string_view text, const char* source) {
  std::vector<Endpoint> endpoints = parse_endpoints(text);
  if (endpoints.empty())
    fail(TUTTI_ERROR_SETTING, "{}={} is not host:port. Write it like node1:9091 or [fd00::1]:9091.", source,
         printable(text));
  return endpoints;
}

Directions directions_to(std::vector<Endpoint> endpoints, const Settings& settings, const std::string& job) {
  const std::string secret = settings.text("TUTTI_SECRET");
  Directions directions{
      .endpoints = std::move(endpoints), .key = make_key(secret, job), .job = job, .may_use_user_key = secret.empty()};
  if (settings.find("TUTTI_TRACKER_RETRIES") != nullptr)
    directions.retries = static_cast<int>(settings.number("TUTTI_TRACKER_RETRIES"));
  directions.encrypts = settings.flag("TUTTI_ENCRYPT");
  if (is_unfit_for_encryption(secret, settings)) directions.unfit_secret = secret;
  return directions;
}

Contact dial(const Directions& directions, Duration timeout, const std::function<void(Duration)>& check) {
  TrackerDialer dialer(directions);
  for (Stopwatch stopwatch;;) {
    const Duration waited = stopwatch.lap() + dialer.time_resolving();
    if (Dialer::Target* target = dialer.advance(waited)) {
      Contact contact{std::move(target->connection), target->tries_user_key ? dialer.tried_user_key() : "",
                      dialer.is_loopback_only(), directions};
      if (target->address) contact.way_back.endpoints = {{target->address->text(), target->address->port}};
      contact.way_back.retries.reset();
      return contact;
    }
    check(waited);
    dialer.throw_if_hopeless(waited, timeout);
    std::vector<pollfd> events;
    const timespec limit = to_timespec(std::clamp<Duration>(dialer.watch(events) - waited, {}, longest_rest));
    ppoll(events.data(), events.size(), &limit, nullptr);
  }
}

std::unique_ptr<Dialer> make_dialer(const Directions& directions) {
  return std::make_unique<TrackerDialer>(directions);
}

void rest(const Connection& connection) {
  pollfd event = connection.awaited_events();
  poll(&event, 1, longest_rest / 1ms);
}

std::string answer_in(const Message& message, Kind wanted) {
  Reader reader(message.body);
  const auto kind = reader.get<Kind>();
  if (kind == Kind::failure) throw get_error(reader);
  if (kind != wanted) fail_for_garbled_answer();
  return message.body.substr(sizeof kind);
}

void fail_for_garbled_answer() {
  fail(TUTTI_ERROR_NETWORK, "init: the tracker's answer is garbled. Install the same Tutti on every host.");
}

}  // namespace tutti::tracker
