#include "peers/dialer.h"

#include <algorithm>

#include "support/text.h"

namespace tutti {
namespace {

Duration later(Duration now, Duration pause) { return pause == Dialer::never ? pause : now + pause; }

bool has_connected(Dialer::Target& target) {
  if (target.has_reached) return true;
  const int problem = connect_result(target.socket);
  // Unlike a refusal, these come from a listener that took the connection and then dropped it.
  target.has_reached = problem == 0 || problem == EPIPE || problem == ECONNRESET;
  if (problem != 0 && problem != EINPROGRESS) throw socket_error(problem);
  return problem == 0;
}

}  // namespace

// Whether the step is done. Where it fails, or is too late, so does the attempt.
template <typename Step>
bool Dialer::attempt(Target& target, Duration now, Step step) {
  try {
    if (step()) return true;
    if (now >= target.due) throw Error(TUTTI_ERROR_TIMEOUT, "no answer");
  } catch (const Error& error) {
    target.socket = {};
    target.connection = nullptr;
    if (error.code() != target.problem.code()) target.repeats = 0;
    if (target.repeats++ == 0) target.problem_since = now;
    target.problem = error;
    ++target.failures;
    target.due = later(now, pause_after_failure(target, now));
    next_start_ = now;
  }
  return false;
}

Dialer::Target* Dialer::advance(Duration now) {
  for (Target& target : targets_) {
    if (!target.is_active() && now < std::max(target.due, next_start_)) continue;
    const auto connect = [&] {
      if (!target.is_active()) start(target, now);
      return has_connected(target);
    };
    if (!attempt(target, now, connect)) continue;
    if (target.socket) {
      const std::optional<Handshake> handshake = handshake_with(target);
      if (!handshake) return &target;
      target.connection = std::make_unique<Connection>(std::move(target.socket), *handshake, handshake->hello());
    }
    if (attempt(target, now, [&] { return shake_hands(*target.connection); })) return &target;
  }
  return nullptr;
}

void Dialer::start(Target& target, Duration now) {
  target.has_reached = false;
  if (!target.address && target.endpoint.port != 0) find_addresses(target);
  target.socket = target.address ? dial_tcp(*target.address, pace_.avoids_pacing) : dial_name(target.endpoint.host);
  if (!target.socket) {
    target.has_reached = !target.address && errno == EAGAIN;  // The listener's queue is full.
    throw socket_error(errno);
  }
  // While nobody listens, the kernel may pick that very port for this end, and join the socket to itself.
  const IpAddress own = local_address_of(target.socket);
  if (target.address && own.port == target.address->port && own.same_ip(*target.address))
    throw socket_error(ECONNREFUSED);
  target.due = later(now, pace_.patience);
  next_start_ = now + pace_.stagger;
}

void Dialer::find_addresses(Target& target) {
  const Instant begun = Clock::now();
  try {
    for (const IpAddress& address : resolve(target.endpoint)) {
      if (target.address) add(address);
      if (!target.address) target.address = address;
    }
  } catch (const Error&) {
    time_resolving_ += Clock::now() - begun;
    throw;
  }
}

bool Dialer::shake_hands(Connection& connection) {
  connection.shake_hands();
  return connection.is_proven();
}

Duration Dialer::watch(std::vector<pollfd>& events) const {
  Duration until = never;
  for (const Target& target : targets_) {
    until = std::min(until, target.is_active() ? target.due : std::max(target.due, next_start_));
    if (target.socket) events.push_back({target.socket.get(), POLLOUT, 0});
    if (target.connection) events.push_back(target.connection->awaited_events());
  }
  return until;
}

bool Dialer::is_spent() const {
  return std::ranges::all_of(targets_, [](const Target& target) { return !target.is_active() && target.due == never; });
}

std::string Dialer::problems() const {
  std::vector<std::string> parts;
  for (const Target& target : targets_)
    parts.push_back(fmt::format("{} ({})", printable(target.endpoint.text()), target.problem.what()));
  return join(parts);
}

}  // namespace tutti
