#include "control/dialer.h"

#include <algorithm>

#include "control/sockets.h"
#include "support/text.h"

namespace tutti {
namespace {

constexpr Duration stagger = 200ms;
constexpr Duration retry_delay = 10ms;

// Lower is likelier to work. An address that this host has too, such as docker0's, usually leads back here.
int order_of(const IpAddress& address, std::span<const Interface> own) {
  if (std::any_of(own.begin(), own.end(), [&](const Interface& i) { return i.address.same_ip(address); })) return 2;
  return std::any_of(own.begin(), own.end(), [&](const Interface& i) { return i.reaches_directly(address); }) ? 0 : 1;
}

std::string interface_toward(const IpAddress& address, std::span<const Interface> own) {
  for (const Interface& interface : own) {
    if (interface.reaches_directly(address)) return interface.name;
  }
  return "the routing table";
}

}  // namespace

Dialer::Dialer(const Roster& roster, std::span<const Interface> own_interfaces, int peer_rank)
    : roster_(roster), own_interfaces_(own_interfaces), peer_rank_(peer_rank) {
  if (roster.is_local(peer_rank)) {
    untried_.emplace_back();
    return;
  }
  for (const IpAddress& address : roster.of(peer_rank).addresses) untried_.push_back({address});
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
      note_failure(attempt->target, attempt->connection->has_sent() && error.code() == TUTTI_ERROR_PEER, error.what());
      attempt = attempts_.erase(attempt);
    }
  }
  while (!untried_.empty() && Clock::now() >= next_start_) {
    const Target target = untried_.front();
    untried_.pop_front();
    start(target);
  }
  if (!attempts_.empty() || !untried_.empty()) return nullptr;
  if (roster_.is_local(peer_rank_)) fail(TUTTI_ERROR_PEER, "has exited or died ({})", join(failures_));
  fail(TUTTI_ERROR_PEER,
       "has exited, or cannot be reached ({}). If it runs, choose an interface that all hosts share with "
       "TUTTI_SOCKET_IFNAME, and open the firewall for TUTTI_PORT_RANGE",
       join(failures_, "; "));
}

void Dialer::start(Target target) {
  Descriptor socket = target.address ? dial_tcp(*target.address) : dial_local(roster_.of(peer_rank_).local_name);
  if (!socket) {
    const int number = errno;
    if (number == EMFILE || number == ENFILE) {
      fail(TUTTI_ERROR_SYSTEM, "cannot be reached, since this rank cannot open a socket: {}", describe_errno(number));
    }
    note_failure(target, number == EAGAIN, describe_errno(number));
    return;
  }
  if (target.address) tune_tcp(socket);
  const Handshake handshake = Handshake::as_dialer(roster_.secret, roster_.own_rank, peer_rank_);
  attempts_.push_back({target, std::make_unique<Connection>(std::move(socket), handshake, handshake.hello())});
  next_start_ = Clock::now() + stagger;
}

void Dialer::note_failure(Target target, bool may_pass, const std::string& cause) {
  next_start_ = {};
  if (may_pass && --target.tries_left > 0) {
    untried_.push_back(target);
    next_start_ = Clock::now() + retry_delay;
  } else if (target.address) {
    failures_.push_back(fmt::format("{} port {} through {}: {}", target.address->text(), target.address->port,
                                    interface_toward(*target.address, own_interfaces_), cause));
  } else {
    failures_.push_back(cause);
  }
}

Instant Dialer::watch(std::vector<pollfd>& events) const {
  for (const Attempt& attempt : attempts_) {
    const short wanted = attempt.connection->has_output() ? POLLOUT : POLLIN;
    events.push_back({attempt.connection->socket().get(), wanted, 0});
  }
  return untried_.empty() ? Instant::max() : next_start_;
}

}  // namespace tutti
