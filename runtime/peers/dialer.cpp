#include "peers/dialer.h"

#include <algorithm>

#include "peers/sockets.h"
#include "support/text.h"

namespace tutti {
namespace {

constexpr Duration stagger = 200ms;
constexpr Duration retry_delay = 10ms;
constexpr Duration outage_retry_delay = 500ms;
// Longer, and a host that can never be reached would take too long to report.
constexpr Duration longest_outage = 60s;
constexpr Duration time_for_others_after_refusal = 1s;

constexpr int leads_back_here = 2;

// Lower is likelier to work. An address that this host has too, such as docker0's, usually leads back here.
int order_of(const IpAddress& address, std::span<const Interface> own) {
  if (std::any_of(own.begin(), own.end(), [&](const Interface& i) { return i.address.same_ip(address); }))
    return leads_back_here;
  return std::any_of(own.begin(), own.end(), [&](const Interface& i) { return i.reaches_directly(address); }) ? 0 : 1;
}

std::string describe(const IpAddress& address, std::span<const Interface> own) {
  const auto near =
      std::find_if(own.begin(), own.end(), [&](const Interface& i) { return i.reaches_directly(address); });
  return fmt::format("{} port {} through {}: ", address.text(), address.port,
                     near == own.end() ? "the routing table" : near->name);
}

}  // namespace

Dialer::Dialer(const Roster& roster, std::span<const Interface> own_interfaces, int peer_rank)
    : roster_(roster),
      own_interfaces_(own_interfaces),
      peer_rank_(peer_rank),
      give_up_at_(Clock::now() + longest_outage) {
  if (roster.is_local(peer_rank)) {
    untried_.emplace_back();
    return;
  }
  for (const IpAddress& address : roster.addresses_of(peer_rank)) untried_.push_back({address});
  untried_.sort([&](const Target& a, const Target& b) {
    return order_of(*a.address, own_interfaces) < order_of(*b.address, own_interfaces);
  });
}

std::unique_ptr<Connection> Dialer::advance() {
  for (auto attempt = attempts_.begin(); attempt != attempts_.end();) {
    try {
      attempt->connection->shake_hands();
      if (attempt->connection->is_proven()) return std::move(attempt->connection);
      ++attempt;
    } catch (const Error& error) {
      // A busy acceptor drops handshakes to stay within its bounds.
      note_failure(attempt->target, attempt->connection->has_sent() && error.code() == TUTTI_ERROR_PEER, error);
      attempt = attempts_.erase(attempt);
    }
  }
  while (!untried_.empty() && Clock::now() >= next_start_) {
    const Target target = untried_.front();
    untried_.pop_front();
    start(target);
  }
  // A host that has taken the connection is waited for: its rank may just be stopped.
  if ((attempts_.empty() && untried_.empty()) || (Clock::now() > give_up_at_ && !has_reached_host())) give_up();
  return nullptr;
}

bool Dialer::has_reached_host() const {
  return std::any_of(attempts_.begin(), attempts_.end(),
                     [](const Attempt& attempt) { return attempt.connection->has_sent(); });
}

void Dialer::give_up() const {
  std::vector<std::string> causes;
  for (const auto& [address, cause] : failures_) causes.push_back(address + cause);
  for (const Attempt& attempt : attempts_) {
    if (attempt.target.address) causes.push_back(describe(*attempt.target.address, own_interfaces_) + "no answer");
  }
  const tutti_result_t code = was_refused_ ? TUTTI_ERROR_PEER : TUTTI_ERROR_NETWORK;
  if (roster_.is_local(peer_rank_)) fail(code, "has exited or died ({})", join(causes));
  fail(code,
       "has exited, or cannot be reached ({}). If it runs, choose an interface that all hosts share with "
       "TUTTI_SOCKET_IFNAME, and open the firewall for TUTTI_PORT_RANGE",
       join(causes, "; "));
}

void Dialer::start(Target target) {
  Descriptor socket = target.address ? dial_tcp(*target.address) : dial_local(roster_.local_name_of(peer_rank_));
  if (!socket) {
    const int number = errno;
    if (number == EMFILE || number == ENFILE) {
      fail(TUTTI_ERROR_SYSTEM, "cannot be reached, since this rank cannot open a socket: {}", describe_errno(number));
    }
    note_failure(target, number == EAGAIN, socket_error(number));
    return;
  }
  if (target.address) tune_tcp(socket);
  const Handshake handshake = Handshake::as_dialer(roster_.secret, roster_.own_rank, peer_rank_);
  attempts_.push_back({target, std::make_unique<Connection>(std::move(socket), handshake, handshake.hello())});
  next_start_ = Clock::now() + stagger;
}

void Dialer::note_failure(Target target, bool was_busy, const Error& cause) {
  const Instant now = Clock::now();
  failures_[target.address ? describe(*target.address, own_interfaces_) : ""] = cause.what();
  const bool is_outage = cause.code() == TUTTI_ERROR_TIMEOUT;
  const bool has_fresh_targets =
      std::any_of(untried_.begin(), untried_.end(), [](const Target& other) { return !other.has_failed; });
  next_start_ = has_fresh_targets ? now : now + (is_outage ? outage_retry_delay : retry_delay);
  target.has_failed = true;
  if (is_outage || (was_busy && --target.tries_left > 0)) return untried_.push_back(target);

  // A refusal from an address that this host has too says nothing of the peer, unless it has no other.
  const auto is_ours = [&](const IpAddress& address) { return order_of(address, own_interfaces_) == leads_back_here; };
  const std::vector<IpAddress> all = roster_.addresses_of(peer_rank_);
  if (cause.code() != TUTTI_ERROR_PEER ||
      (target.address && is_ours(*target.address) && !std::all_of(all.begin(), all.end(), is_ours)))
    return;
  was_refused_ = true;
  give_up_at_ = std::min(give_up_at_, now + time_for_others_after_refusal);
}

Instant Dialer::watch(std::vector<pollfd>& events) const {
  for (const Attempt& attempt : attempts_) {
    const short wanted = attempt.connection->has_output() ? POLLOUT : POLLIN;
    events.push_back({attempt.connection->socket().get(), wanted, 0});
  }
  return std::min(untried_.empty() ? Instant::max() : next_start_, has_reached_host() ? Instant::max() : give_up_at_);
}

}  // namespace tutti
