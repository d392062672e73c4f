#include "peers/rank_dialer.h"

#include <algorithm>

#include "support/text.h"

namespace tutti {
namespace {

constexpr int most_tries_when_busy = 20;
constexpr Duration pause_when_busy = 10ms;
constexpr Duration pause_in_outage = 500ms;
constexpr Duration time_for_others_after_refusal = 1s;

// An address that this host has too, such as docker0's, usually leads back here.
bool leads_back(const IpAddress& address, std::span<const Interface> own) {
  return std::ranges::any_of(own, [&](const Interface& i) { return i.address.same_ip(address); });
}

// Null where the way leads through a router.
const Interface* interface_to(const IpAddress& address, std::span<const Interface> own) {
  const auto near = std::ranges::find_if(own, [&](const Interface& i) { return i.reaches_directly(address); });
  return near == own.end() ? nullptr : &*near;
}

}  // namespace

RankDialer::RankDialer(const Roster& roster, std::span<const Interface> own_interfaces, int peer_rank, Caller caller,
                       const std::optional<IpAddress>& taken)
    : Dialer(Pace{}),
      roster_(roster),
      own_interfaces_(own_interfaces),
      peer_rank_(peer_rank),
      own_name_(name_in_handshake(caller, roster.own_rank, roster.size())) {
  if (roster.is_local(peer_rank)) {
    add(Endpoint{roster.local_name_of(peer_rank)});
    return;
  }
  std::vector<IpAddress> addresses = roster.addresses_of(peer_rank);
  std::ranges::stable_sort(addresses, {}, [&](const IpAddress& address) {
    return std::pair(leads_back(address, own_interfaces), interface_to(address, own_interfaces) == nullptr);
  });
  for (const IpAddress& address : addresses) {
    if (!taken || !(address.same_ip(*taken) || leads_back(address, own_interfaces))) add(address);
  }
}

std::unique_ptr<Connection> RankDialer::connect() {
  const Duration now = Clock::now() - begun_;
  if (Target* target = advance(now)) return std::move(target->connection);
  // A host that has taken the connection is waited for: its rank may just be stopped.
  if (is_spent() || (now > give_up_at_ && !has_reached_host())) give_up();
  return nullptr;
}

bool RankDialer::has_reached_host() const {
  return std::ranges::any_of(targets(), [](const Target& target) { return target.connection != nullptr; });
}

Instant RankDialer::add_events(std::vector<pollfd>& events) const {
  const Duration until = std::min(watch(events), has_reached_host() ? never : give_up_at_);
  return until == never ? Instant::max() : begun_ + until;
}

std::optional<Handshake> RankDialer::handshake_with(Target& /*target*/) {
  return Handshake::as_dialer(roster_.secret, own_name_, peer_rank_, roster_.encrypts && !roster_.is_local(peer_rank_));
}

Duration RankDialer::pause_after_failure(Target& target, Duration now) {
  const tutti_result_t code = target.problem.code();
  if (code == TUTTI_ERROR_SYSTEM)
    fail(code, "cannot be reached, since this rank cannot open a socket: {}", target.problem.what());
  if (code == TUTTI_ERROR_TIMEOUT) return pause_in_outage;
  // A busy acceptor drops handshakes to stay within its bounds.
  const bool was_busy = target.has_reached && (code == TUTTI_ERROR_PEER || !target.address);
  if (was_busy && target.repeats < most_tries_when_busy) return pause_when_busy;

  // A refusal from an address that this host has too says nothing of the peer, unless that runs on this very machine.
  const auto is_ours = [&](const Target& one) { return one.address && leads_back(*one.address, own_interfaces_); };
  const bool is_here = roster_.host_name_of(peer_rank_) == roster_.host_name_of(roster_.own_rank) &&
                       std::ranges::all_of(targets(), is_ours);
  if (code == TUTTI_ERROR_PEER && (!is_ours(target) || is_here)) {
    was_refused_ = true;
    give_up_at_ = std::min(give_up_at_, now + time_for_others_after_refusal);
  }
  return never;
}

void RankDialer::give_up() const {
  const tutti_result_t code = was_refused_ ? TUTTI_ERROR_PEER : TUTTI_ERROR_NETWORK;
  std::vector<std::string> causes;
  for (const Target& target : targets()) {
    if (!target.address) fail(code, "has exited or died ({})", target.problem.what());
    const Interface* near = interface_to(*target.address, own_interfaces_);
    causes.push_back(fmt::format("{} port {} through {}: {}", target.endpoint.host, target.endpoint.port,
                                 near == nullptr ? "the routing table" : near->name, target.problem.what()));
  }
  fail(code,
       "has exited, or cannot be reached ({}). If it runs, choose an interface that all hosts share with "
       "TUTTI_SOCKET_IFNAME, and open the firewall for TUTTI_PORT_RANGE",
       join(causes, "; "));
}

}  // namespace tutti
