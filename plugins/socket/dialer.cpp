#include "dialer.h"

#include <algorithm>

#include "pairing.h"

namespace tutti::tcp {
namespace {

// A listener that is crowded by strangers may drop a real caller whose hello has yet to arrive.
constexpr int max_drops = 16;
constexpr Clock::duration pause_after_failure = 50ms;
// The kernel would repeat its call ever more rarely.
constexpr Clock::duration longest_call = 1s;
// After the first rail's proof. One that comes later is found by a probe.
constexpr Clock::duration patience_with_unknown_rail = 2ms;
constexpr Clock::duration patience_with_good_rail = 300ms;
// The rail has carried the hello, so only the peer's thread is late.
constexpr Clock::duration patience_with_busy_peer = 5s;

}  // namespace

Dialer::Dialer(Endpoint& endpoint, std::span<Endpoint::Local* const> locals, const Handle& own, const Handle& peer,
               std::string peer_name)
    : endpoint_(endpoint), peer_name_(std::move(peer_name)), hello_{magic_number, peer.token}, own_token_(own.token) {
  for (const AddressPair& pair : pair_addresses(own, peer)) {
    const size_t ours = pair.own.value_or(own.known_address);
    const Address& local = locals[ours]->address;
    const Address remote = Address::from_offer(peer.addresses[pair.peer], local);
    Rail& rail = endpoint.rail(pair.own ? std::optional(local) : std::nullopt, remote);
    const bool is_known_to_reach = pair.peer == peer.known_address;
    // Behind a router, any other address may well be a stranger's.
    if (!pair.own && !is_known_to_reach && !rail.has_worked()) continue;
    if (attempts_.size() == max_streams) break;
    const size_t streams = std::min(own.addresses[ours].streams, peer.addresses[pair.peer].streams);
    attempts_.push_back({&rail, remote, is_known_to_reach, std::vector<Dial>(streams)});
  }
  for (Attempt& attempt : attempts_)
    attempt.dials.resize(std::min(attempt.dials.size(), max_streams / attempts_.size()));
}

std::optional<Bundle> Dialer::advance() {
  // Taken first, so that a rail's time does not run out while this thread is off its core.
  const Clock::time_point now = Clock::now();
  for (Attempt& attempt : attempts_) advance(attempt, now);
  if (std::ranges::none_of(attempts_, &Attempt::is_proven)) {
    throw_if_hopeless(now);
    return std::nullopt;
  }
  if (!first_proof_at_) first_proof_at_ = Clock::now();
  const auto is_awaited = [&](const Attempt& attempt) {
    const Clock::duration patience = patience_with(attempt, now);
    return !attempt.is_proven && patience != 0s && now < *first_proof_at_ + patience;
  };
  if (std::ranges::any_of(attempts_, is_awaited)) return std::nullopt;
  return choose(now);
}

void Dialer::advance(Attempt& attempt, Clock::time_point now) {
  if (attempt.is_proven) return;
  const auto hang_up = [&] { attempt.dials = std::vector<Dial>(attempt.dials.size()); };
  if (now >= attempt.restart_at && !attempt.has_reached()) {
    hang_up();
    attempt.restart_at = now + longest_call;
    attempt.is_pausing = false;
  }
  if (attempt.is_pausing) return;
  try {
    attempt.is_proven = true;
    for (Dial& dial : attempt.dials) attempt.is_proven &= advance(dial, attempt);
    if (attempt.has_reached()) attempt.problem.clear();
    const uint32_t rest_ms = attempt.dials.front().answer.rest_ms;
    if (attempt.is_proven && rest_ms != 0) attempt.rail->rest(now, rest_ms * 1ms);
  } catch (const OutOfDescriptors&) {
    throw;
  } catch (const Failure& failure) {
    hang_up();
    attempt.problem = failure.what();
    attempt.restart_at = now + pause_after_failure;
    attempt.is_proven = false;
    attempt.is_pausing = true;
  }
}

bool Dialer::advance(Dial& dial, const Attempt& attempt) const {
  if (!dial.socket) dial.socket = attempt.rail->dial(attempt.remote.port());
  if (!dial.socket) {
    throw_if_out_of_descriptors(errno);
    throw Failure(error_text(errno));
  }
  const int fd = dial.socket.get();
  // While TCP's own handshake runs, send gives EAGAIN; if that fails, it gives the cause.
  while (dial.answer_bytes < sizeof(Answer)) {
    const bool greeting = dial.hello_bytes < sizeof(Hello);
    size_t& done = greeting ? dial.hello_bytes : dial.answer_bytes;
    const ssize_t moved =
        greeting ? send(fd, reinterpret_cast<const char*>(&hello_) + done, sizeof(Hello) - done, MSG_NOSIGNAL)
                 : recv(fd, reinterpret_cast<char*>(&dial.answer) + done, sizeof(Answer) - done, 0);
    if (moved < 0 && would_block(errno)) return false;
    if (moved <= 0) {
      const int error = moved == 0 ? ECONNRESET : errno;
      if ((error != ECONNRESET && error != EPIPE) || dial.drops + 1 == max_drops) throw Failure(error_text(error));
      dial = Dial{.drops = dial.drops + 1};
      return false;
    }
    done += static_cast<size_t>(moved);
  }
  if (!same_token(dial.answer.token, own_token_)) throw Failure("another program answered");
  return true;
}

// Silence alone is waited out, since the network may come back.
void Dialer::throw_if_hopeless(Clock::time_point now) const {
  std::string causes;
  bool have_all_failed = true, has_known_rail_failed = false;
  for (const Attempt& attempt : attempts_) {
    have_all_failed &= !attempt.problem.empty();
    if (attempt.problem.empty()) continue;
    has_known_rail_failed |= attempt.is_known_to_reach;
    causes += (causes.empty() ? "" : "; ") + attempt.problem + " at " + attempt.remote.text();
  }
  const bool are_others_silent =
      now > begun_at_ + longest_call && std::ranges::none_of(attempts_, &Attempt::has_reached);
  if (have_all_failed || (has_known_rail_failed && are_others_silent)) throw Failure(causes);
}

Clock::duration Dialer::patience_with(const Attempt& attempt, Clock::time_point now) {
  if (attempt.rail->rest_left(now) != 0s) return 0s;
  const bool is_trusted = attempt.rail->has_worked() || attempt.is_known_to_reach;
  if (is_trusted && attempt.has_reached() && has_delivered(attempt.dials.front().socket))
    return patience_with_busy_peer;
  const bool is_good = attempt.rail->is_expected_to_work() || attempt.has_reached() ||
                       (attempt.is_known_to_reach && !attempt.rail->has_worked());
  return is_good ? patience_with_good_rail : patience_with_unknown_rail;
}

// Those that rest serve only where no other works.
std::vector<Rail*> Dialer::fit_rails(Clock::time_point now) const {
  std::vector<Rail*> rested, resting;
  for (const Attempt& attempt : attempts_) {
    if (attempt.is_proven) (attempt.rail->rest_left(now) == 0s ? rested : resting).push_back(attempt.rail);
  }
  return rested.empty() ? resting : rested;
}

Bundle Dialer::choose(Clock::time_point now) {
  Bundle bundle{.inquiry = &endpoint_.inquiry(peer_name_)};
  const std::vector<Rail*> fit = fit_rails(now), suspects = bundle.inquiry->suspects(fit);
  for (Attempt& attempt : attempts_) {
    Rail& rail = *attempt.rail;
    const bool is_fit = std::ranges::count(fit, &rail) != 0, is_suspect = std::ranges::count(suspects, &rail) != 0;
    if (is_fit) {
      rail.note_working(endpoint_.host(), endpoint_.interface_under(attempt.dials.front().socket).name, peer_name_);
    } else if (attempt.is_proven && attempt.dials.front().answer.rest_ms != 0) {
      rail.note_failure(now);
    } else if (rail.rest_left(now) == 0s && (rail.is_expected_to_work() || attempt.has_reached())) {
      rail.note_late(now);
    }
    if (is_fit && !is_suspect) {
      ++bundle.rails;
      for (Dial& dial : attempt.dials) bundle.sockets.push_back(std::move(dial.socket));
      bundle.rail_of_socket.resize(bundle.sockets.size(), &rail);
    } else {
      bundle.spares.push_back({&rail, attempt.remote, rail.revivals(), is_suspect});
    }
  }
  for (const SpareRail& spare : bundle.spares) {
    if (!spare.is_suspect) spare.rail->note_missed(endpoint_.host(), bundle.sockets.front());
  }
  bundle.has_fallback = std::ranges::count_if(attempts_, [](const Attempt& one) { return one.rail->has_worked(); }) > 1;
  for (size_t stream = 0; stream < bundle.sockets.size(); ++stream) {
    const Choice choice{static_cast<uint8_t>(stream), static_cast<uint8_t>(bundle.sockets.size()),
                        static_cast<uint8_t>(bundle.rails), bundle.has_fallback};
    // A new socket has room for all of it.
    if (send(bundle.sockets[stream].get(), &choice, sizeof choice, MSG_NOSIGNAL) < 0) throw Failure(error_text(errno));
  }
  return bundle;
}

}  // namespace tutti::tcp
