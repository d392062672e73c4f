#include "health/prober.h"

#include "health/call_text.h"
#include "health/diagnosis.h"

namespace tutti {
namespace {

// A stopped process lets questions pile up, so they are repeated only to see whether its host still takes them.
constexpr Duration repeat_interval = 5s;
constexpr Duration silence_worth_a_warning = 10s;

struct Answer {
  uint64_t group_id;
  uint64_t sequence;
  uint64_t begun;
  uint64_t completed;
  Signature call;  // Its sequence is 0 where the call is not in the log.
  int32_t rank;    // In the group; -1 where the group is unknown.
  uint16_t was_refused;
  uint8_t is_destroyed;
  uint8_t is_leaving;
};

}  // namespace

Prober::Prober(const Roster& roster, Control& control, Health& health, OnMismatch on_mismatch, Warn warn)
    : roster_(roster),
      control_(control),
      health_(health),
      on_mismatch_(std::move(on_mismatch)),
      warn_(std::move(warn)) {
  control.subscribe(Topic::probe, [this](int from, Reader& body, Descriptor) { on_question(from, body); });
  control.subscribe(Topic::probe_answer, [this](int from, Reader& body, Descriptor) { on_answer(from, body); });
}

void Prober::ask(int world_rank, uint64_t group_id, uint64_t sequence) {
  control_.post(world_rank, Topic::probe, Writer().put(group_id).put(sequence));
}

void Prober::probe(std::span<const Stall> stalls) {
  const Instant now = Clock::now();
  for (const Stall& stall : stalls) {
    std::set<int> peers;
    for (const Awaited& awaited : stall.awaited) peers.insert(awaited.world_rank);
    for (const int peer : peers) {
      if (peer == roster_.own_rank || control_.departure_of(peer)) continue;
      Question& question = open_questions_.try_emplace(peer, Question{now}).first->second;
      if (now - question.asked > repeat_interval) question.asked = now;
      if (question.asked == now)
        ask(peer, stall.group_id, stall.call.kind == CallKind::transfer ? 0 : stall.call.sequence);
      check_silence(peer, question);
    }
  }
}

void Prober::check_silence(int world_rank, Question& question) {
  if (question.unanswered.lap() < silence_worth_a_warning || roster_.is_local(world_rank) ||
      !control_.is_host_silent(world_rank))
    return;
  const std::string& own = roster_.host_name_of(roster_.own_rank);
  const std::string& other = roster_.host_name_of(world_rank);
  warn_("silent " + std::min(own, other) + " " + std::max(own, other),
        fmt::format("Host {} has had no answer from host {} for {:.0f} s, not even from its kernel: that host is down, "
                    "or the network between "
                    "them is. Rank {} waits for rank {} there, and goes on if it comes back before TUTTI_TIMEOUT.",
                    own, other, to_seconds(question.unanswered.lap()), roster_.own_rank, world_rank));
}

void Prober::on_question(int from, Reader& body) {
  Answer answer{.group_id = body.get<uint64_t>(), .sequence = body.get<uint64_t>(), .rank = -1};
  if (const std::optional<GroupReport> group = health_.report_group({1, answer.group_id, answer.sequence})) {
    const CallRecord* record = group->find_collective(answer.sequence);
    answer = {answer.group_id,
              answer.sequence,
              group->begun,
              group->completed,
              record != nullptr ? record->signature : Signature{},
              group->rank,
              group->was_refused(answer.sequence),
              group->size == 0,
              is_leaving_};
  }
  // Also of one that was given up at its last step, and so counts as destroyed.
  health_.tell_if_given_up(from, answer.group_id);
  health_.tell_if_failed(from, answer.group_id);
  control_.post(from, Topic::probe_answer, Writer().put(answer).put_text(health_.farewell_of(answer.group_id)));
}

void Prober::on_answer(int from, Reader& body) {
  const auto answer = body.get<Answer>();
  const std::string farewell = body.get_text();
  open_questions_.erase(from);
  // A rank that completed the collective has sent all that it needs, unless a later call has withdrawn that.
  if (!farewell.empty() && (answer.sequence == 0 || answer.completed < std::max(answer.sequence, answer.begun))) {
    health_.note_departure(answer.group_id, from, {Departure::Kind::exited, Error(TUTTI_ERROR_PEER, farewell)});
    const std::lock_guard lock(mutex_);
    if (answer.group_id == confirming_group_) unconfirmed_.erase(from);
    return;
  }
  const std::optional<GroupReport> group = health_.report_group({1, answer.group_id, answer.sequence});
  const CallRecord* own = group && group->size != 0 ? group->find_collective(answer.sequence) : nullptr;
  if (own == nullptr || !group->failure.empty()) return;

  const std::string call = describe_call(own->signature, group->name);
  const std::string peer = fmt::format("rank {} ({})", answer.rank, roster_.host_name_of(from));
  if (answer.call.sequence != 0 && calls_conflict(own->signature, answer.call)) {
    return on_mismatch_(group->id, answer.sequence,
                        describe_mismatch(group->name, answer.rank, answer.call, group->rank, own->signature));
  }
  if (answer.was_refused != 0) {
    return on_mismatch_(group->id, answer.sequence, fmt::format("{}: {} had this call refused.", call, peer));
  }
  if (answer.is_destroyed != 0 && answer.begun < answer.sequence && answer.is_leaving != 0) {
    return health_.fail_through(
        roster_.own_rank, group->id,
        {TUTTI_ERROR_PEER, fmt::format("{}: {} has finalized without making this call.", call, peer)});
  }
  if (answer.is_destroyed != 0 && answer.begun < answer.sequence) {
    return health_.fail_through(
        roster_.own_rank, group->id,
        {TUTTI_ERROR_MISMATCH, fmt::format("{}: {} has destroyed the group without making this call.", call, peer)});
  }
  const std::lock_guard lock(mutex_);
  if (answer.group_id == confirming_group_ && (answer.completed >= answer.sequence || answer.is_destroyed != 0))
    unconfirmed_.erase(from);
  answered_.notify_all();
}

void Prober::confirm_last_call(const GroupState& group, std::span<const int> receivers, Duration patience) {
  const GroupReport own = group.report({});
  if (own.collectives.empty()) return;
  const Signature& last = own.collectives.back().signature;
  const bool is_root = static_cast<int>(last.root()) == group.rank;
  if (!has(last.kind, is_root ? CallTraits::root_sends : CallTraits::root_receives)) return;

  std::unique_lock lock(mutex_);
  confirming_group_ = group.id;
  unconfirmed_.clear();
  for (const int peer : receivers) unconfirmed_.insert(group.world_rank_of(peer));
  Stopwatch stopwatch;
  for (Duration next_question{}, waited{}; !unconfirmed_.empty() && !group.has_failed() && waited < patience;
       waited = stopwatch.lap()) {
    if (waited >= next_question) {
      for (const int peer : unconfirmed_) ask(peer, group.id, last.sequence);
      next_question = waited + std::clamp<Duration>(waited / 4, 1ms, 50ms);
    }
    answered_.wait_for(lock, 1ms);
    std::erase_if(unconfirmed_, [&](int peer) { return control_.departure_of(peer).has_value(); });
  }
}

}  // namespace tutti
