#include "engine/monitor.h"

#include "health/call_text.h"
#include "health/watchdog.h"
#include "support/interrupt.h"
#include "support/text.h"

namespace tutti {

void Monitor::give_up(const Signature& call) noexcept try {
  try {
    throw;
  } catch (const SignatureMismatch& mismatch) {
    const Error error(TUTTI_ERROR_MISMATCH,
                      describe_mismatch(group.name, mismatch.peer, mismatch.theirs, group.rank, mismatch.ours));
    if (call.kind == CallKind::transfer) return fail(error);
    watchdog_.report_mismatch(group.id, std::min(mismatch.ours.sequence, mismatch.theirs.sequence), error.what());
    mismatch_ = error;
  } catch (...) {
    const Error error = current_error();
    fail({error.code(), fmt::format("{}: {}", describe_call(call, group.name), error.what())});
  }
} catch (...) {
  fail(out_of_memory());
}

bool Monitor::awaits_verdict() noexcept {
  if (!group.has_failed() && since_mismatch_.lap() > time_for_a_diagnosis) fail(mismatch_.value_or(out_of_memory()));
  return !group.has_failed();
}

void Monitor::check_interrupt() noexcept try {
  if (!group.has_failed() && is_interrupted())
    fail({TUTTI_ERROR_ABORTED, describe_failure(group.name, group.rank, "the program interrupted the wait.")});
} catch (...) {
  fail(out_of_memory());
}

std::optional<Departure> Monitor::departure_of(int peer) {
  const int world_rank = group.world_rank_of(peer);
  control_.watch(world_rank);
  std::optional<Departure> from_job = control_.departure_of(world_rank);
  if (from_job && from_job->kind == Departure::Kind::died) return from_job;
  const std::optional<Departure> from_group = health.departure_from(group, world_rank);
  return from_group ? from_group : from_job;
}

void Monitor::fail_for_departure(const std::string& call, int peer, const Departure& departure) {
  health.fail(group,
              {departure.cause.code(), fmt::format("{}: rank {} waits for {}, which {}.", call, group.rank,
                                                   describe_peers({&peer, 1}), departure.cause.what())},
              departure.kind == Departure::Kind::died ? group.world_rank_of(peer) : TUTTI_NO_RANK);
}

void Monitor::time_out(const std::string& call, const std::string& whom) {
  fail({TUTTI_ERROR_TIMEOUT, fmt::format("{}: rank {} waited {} s for {} without progress. Check that every rank makes "
                                         "this call, or raise TUTTI_TIMEOUT.",
                                         call, group.rank, to_seconds(timeout()), whom)});
}

std::string Monitor::describe_peers(std::span<const int> peers) const {
  if (peers.size() != 1) return format_ranks(peers);
  const int world_rank = group.world_rank_of(peers[0]);
  const std::string& host = roster_.host_name_of(world_rank);
  return peers[0] == world_rank ? fmt::format("rank {} ({})", peers[0], host)
                                : fmt::format("rank {} (world rank {}, {})", peers[0], world_rank, host);
}

}  // namespace tutti
