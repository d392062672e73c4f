#include "engine/operation.h"

#include <set>

#include "health/call_text.h"
#include "support/interrupt.h"

namespace tutti {
namespace {

std::string describe_wait(const Needs& needs, const std::string& group) {
  return describe_wait(needs.call, !needs.peers.empty() && needs.peers[0].is_send, group);
}

std::string describe_whom(const Monitor& monitor, const Needs& needs) {
  if (needs.is_from_any_rank) return "any rank";
  if (needs.peers.empty()) return "an earlier call of its own";
  std::set<int> ranks;
  for (const Needs::Peer& peer : needs.peers) ranks.insert(peer.rank);
  return monitor.describe_peers(std::vector(ranks.begin(), ranks.end()));
}

}  // namespace

void Needs::add(std::span<const Transfer> transfers) {
  for (const Transfer& transfer : transfers) {
    if (transfer.done) continue;
    if (peers.empty()) call = transfer.signature;
    // One that waits behind another call may find its message there all the same.
    const Fatal fatal = !is_next(transfer)       ? Fatal::none
                        : transfer.is_in_network ? Fatal::all_but_finalize
                                                 : Fatal::any;
    peers.push_back({transfer.peer, transfer.is_send, transfer.position, fatal});
  }
}

bool Patience::is_due(Monitor& monitor, Runner runner) {
  Wait& wait = wait_ ? *wait_ : wait_.emplace();
  wait.waited = wait.stopwatch.lap();
  if (wait.waited < wait.next_check) return false;
  wait.next_check = wait.waited + check_interval_of_waits;
  if (runner == Runner::stream_waiter) check_interrupt();
  if (runner == Runner::progress) is_interrupted();
  if (runner == Runner::caller || runner == Runner::helper) monitor.check_interrupt();
  return true;
}

// A send may wait for a receiver that itself waits, so the first sender is the likelier cause.
void Patience::charge(Monitor& monitor, const Needs& needs) {
  Wait& wait = *wait_;
  wait.settle(wait.waited);
  const auto peer = std::ranges::min_element(needs.peers, {}, &Needs::Peer::is_send);
  const bool is_known = peer != needs.peers.end() && !needs.is_from_any_rank;
  wait.account = is_known ? &monitor.health.nanoseconds_waited_for(monitor.group.world_rank_of(peer->rank)) : nullptr;
}

void Patience::check(Monitor& monitor, const Needs& needs, Runner runner) {
  const GroupState& group = monitor.group;
  const Pace& pace = monitor.progress.pace;
  Wait& wait = *wait_;
  const bool needs_peers = !needs.peers.empty() || needs.call.kind == CallKind::transfer;
  if (!needs_peers && group.is_in_a_collective()) return reset();
  for (const Needs::Peer& peer : needs.peers) {
    if (peer.fatal == Needs::Fatal::none) continue;
    const std::optional<Departure> departure = monitor.departure_of(peer.rank);
    if (!departure || !peer.is_lost_by(*departure)) continue;
    if (!wait.gone_since) wait.gone_since = wait.waited;
    if (wait.waited - *wait.gone_since >= grace_for_the_gone)
      return monitor.fail_for_departure(describe_wait(needs, group.name), peer.rank, *departure);
  }
  if (needs_peers && wait.waited >= stall_time * pace.slowness) show_stall(monitor, needs, runner);
  if (wait.waited > monitor.timeout() + time_for_a_diagnosis)
    monitor.time_out(describe_wait(needs, group.name), describe_whom(monitor, needs));
}

void Patience::show_stall(Monitor& monitor, const Needs& needs, Runner runner) {
  Stall stall{.group_id = monitor.group.id,
              .call = needs.call,
              .waited_ms = wait_->waited / 1ms,
              .timeout_ms = monitor.timeout() / 1ms};
  for (const Needs::Peer& peer : needs.peers) {
    if (!needs.is_from_any_rank)
      stall.awaited.push_back({monitor.group.world_rank_of(peer.rank), peer.is_send, peer.position});
  }
  // Messages with other tags move the positions on.
  if (wait_->stall && stall.awaited == wait_->shown) return wait_->stall->set_waited(wait_->waited);
  wait_->shown = stall.awaited;
  wait_->stall.emplace(monitor.health, std::move(stall), runner == Runner::caller);
}

void prepare_all_to_sleep(std::span<const Transfer> transfers, WakeSources& sources) {
  for (const Transfer& transfer : transfers) {
    if (!transfer.done) transfer.link->prepare_to_sleep(sources);
  }
}

void abandon_all(std::span<Transfer> transfers) noexcept {
  for (Transfer& transfer : transfers) {
    if (!transfer.done && is_next(transfer)) transfer.link->abandon(transfer);
    transfer.done = true;
  }
}

}  // namespace tutti
