#include "engine/waiter.h"

#include <sched.h>

#include <algorithm>
#include <set>

#include "health/call_text.h"
#include "support/mpi_progress.h"
#include "support/stack_arena.h"
#include "support/text.h"

namespace tutti {
namespace {

constexpr Duration first_peer_check = 20ms;
constexpr Duration longest_sleep = 20ms;
// Descriptors wake a sleeper by themselves, unless another thread takes its data off the connection.
constexpr Duration shortest_sleep_beside_computation = 5ms;

// Whether a stream's thread takes its time from the application's computation.
bool is_beside_computation(const Services& services, Runner runner) {
  // Relaxed: only a hint.
  return runner == Runner::helper && !services.helper_may_spin &&
         services.health.stream_waiters.load(std::memory_order_relaxed) == 0;
}

// Beside computation a yield waits out a whole time slice, whereas a thread that wakes from sleep runs at once.
Duration yield_time(const Services& services, Runner runner) {
  return runner == Runner::caller ? 2000us : is_beside_computation(services, runner) ? 0us : 100us;
}

std::string describe_member(const Membership& group, const Roster& roster, int rank) {
  const int world_rank = group.world_rank_of(rank);
  const std::string& host = roster.host_name_of(world_rank);
  return rank == world_rank ? fmt::format("rank {} ({})", rank, host)
                            : fmt::format("rank {} (world rank {}, {})", rank, world_rank, host);
}

}  // namespace

void fail_for_departure(Communicator& communicator, const std::string& call, int peer, const Departure& departure) {
  const GroupState& group = communicator.group();
  communicator.fail({departure.cause.code(),
                     fmt::format("{}: rank {} waits for {}, which {}.", call, group.rank,
                                 describe_member(group, communicator.services().roster, peer), departure.cause.what())},
                    departure.kind == Departure::Kind::died ? group.world_rank_of(peer) : TUTTI_NO_RANK);
}

std::string describe_timeout(const Communicator& communicator, std::span<const int> peers) {
  const GroupState& group = communicator.group();
  return fmt::format(
      "rank {} waited {} s for {} without progress. Check that every rank makes this call, or raise TUTTI_TIMEOUT.",
      group.rank, to_seconds(communicator.services().timeout),
      peers.size() == 1 ? describe_member(group, communicator.services().roster, peers[0]) : format_ranks(peers));
}

void Waiter::rest(std::span<const Transfer> transfers) {
  communicator_.group().check();
  if (idle_sweeps_ == (may_spin_ ? spins_between_checks : 1)) {
    stopwatch_.reset();
    next_peer_check_ = first_peer_check;
    gone_since_ = {};
    is_listening_ = was_ready_ = false;
  }
  waited_ = stopwatch_.lap();
  if (may_spin_ && waited_ < spin_time) return;
  if (waited_ >= next_peer_check_) check_peers(transfers);
  if (waited_ >= stall_time * communicator_.services().slowness) show_stall(transfers);
  if (waited_ > communicator_.services().timeout + time_for_a_diagnosis) time_out(transfers);
  if (waited_ < yield_time(communicator_.services(), runner_)) {
    sched_yield();
  } else {
    sleep(transfers);
  }
}

void Waiter::sleep(std::span<const Transfer> transfers) {
  // A stream's thread leaves the cores to the computation, and advances MPI only with its checks of the peers.
  const bool advances_mpi = runner_ == Runner::caller && waited_ >= mpi_progress_interval && advance_mpi();
  StackArena<32 * sizeof(pollfd)> arena;
  WakeSources sources{.descriptors = std::pmr::vector<pollfd>(arena.resource())};
  for (const Transfer& transfer : transfers) {
    if (!transfer.done) transfer.link->prepare_to_sleep(sources);
  }
  // A plugin may be ready with something that this call does not want, so that counts only once.
  if (sources.ready && !std::exchange(was_ready_, true)) return;

  Doorbell& doorbell = communicator_.services().mesh.doorbell();
  const bool by_doorbell = sources.descriptors.empty();
  // News that came before the bell was listened to is found by one more sweep.
  if (by_doorbell && !std::exchange(is_listening_, true)) return doorbell.listen();
  is_listening_ = false;

  // A wake-up can be missed, so no sleep adds more than a fraction to the time already waited.
  const bool is_reliable = !sources.polling && !sources.ready && (by_doorbell || !sources.doorbell);
  const int slowness = communicator_.services().slowness;
  const Duration longest = advances_mpi ? mpi_progress_interval : longest_sleep;
  const Duration limit = std::clamp<Duration>(waited_ / (is_reliable ? 2 : 16), 20us * slowness, longest * slowness);
  if (by_doorbell) return doorbell.sleep(limit);
  // Each wake-up costs the computation two context switches.
  const bool sleeps_on = is_reliable && is_beside_computation(communicator_.services(), runner_);
  const timespec time = to_timespec(sleeps_on ? std::max(limit, shortest_sleep_beside_computation) : limit);
  ppoll(sources.descriptors.data(), sources.descriptors.size(), &time, nullptr);
}

void Waiter::show_stall(std::span<const Transfer> transfers) {
  if (stall_) return stall_->set_waited(waited_);
  const GroupState& group = communicator_.group();
  Stall stall{.group_id = group.id, .waited_ms = waited_ / 1ms};
  for (const Transfer& transfer : transfers) {
    if (transfer.done) continue;
    if (stall.awaited.empty()) stall.call = transfer.signature;
    stall.awaited.push_back({group.world_rank_of(transfer.peer), transfer.is_send, transfer.turn});
  }
  stall_ =
      std::make_unique<Health::StallNote>(communicator_.services().health, std::move(stall), runner_ == Runner::caller);
}

void Waiter::check_peers(std::span<const Transfer> transfers) {
  Services& services = communicator_.services();
  const GroupState& group = communicator_.group();

  next_peer_check_ = waited_ + first_peer_check;
  communicator_.check_interrupt();
  for (const Transfer& transfer : transfers) {
    // One that waits behind another call may find its message there all the same.
    if (transfer.done || !has_its_turn(transfer)) continue;
    const int world_rank = group.world_rank_of(transfer.peer);
    services.control.watch(world_rank);
    const std::optional<Departure> departure = services.control.departure_of(world_rank);
    if (!departure || (transfer.is_in_network && departure->kind == Departure::Kind::finalized)) continue;
    if (gone_since_ == 0ns) gone_since_ = waited_;
    if (waited_ - gone_since_ < grace_for_the_gone) continue;
    fail_for_departure(communicator_, describe_call(transfer.signature, group.name), transfer.peer, *departure);
    group.throw_cause();
  }
}

void Waiter::time_out(std::span<const Transfer> transfers) const {
  std::set<int> peers;
  for (const Transfer& transfer : transfers) {
    if (!transfer.done) peers.insert(transfer.peer);
  }
  throw Error(TUTTI_ERROR_TIMEOUT, describe_timeout(communicator_, std::vector(peers.begin(), peers.end())));
}

}  // namespace tutti
