#include "engine/gpu/watch.h"

#include <algorithm>

#include "device/backoff.h"
#include "health/call_text.h"
#include "health/watchdog.h"

namespace tutti {

using namespace kernels::gpu;
using device::read;

namespace {

constexpr Duration question_interval = 500ms;

Membership gpu_lane_of(const Membership& group) {
  return {gpu_lane_id(group.id), lane_name_of(group), group.world_ranks, group.rank};
}

Stamp read_stamp(Stamp& stamp) { return {{read(stamp.words[0]), read(stamp.words[1]), read(stamp.words[2])}}; }

// How far the first count is ahead of the second, where both have wrapped.
int64_t lead_in(Field field, const Stamp& a, const Stamp& b) {
  const uint64_t difference = field.of(field.put(field.of(a.words[0]) - field.of(b.words[0])));
  return static_cast<int64_t>(difference) - (difference >> (field.bits - 1) != 0 ? int64_t{1} << field.bits : 0);
}

// It starts anew with any progress.
template <typename Wait>
Wait& continue_wait(std::optional<Wait>& wait, uint64_t fingerprint) {
  if (!wait || wait->fingerprint != fingerprint) wait.emplace(fingerprint);
  return *wait;
}

}  // namespace

GpuWatch::GpuWatch(Communicator& communicator, GroupMemory& memory, KernelLauncher& launcher, PeerRoutes& routes,
                   const GroupProxy& proxy)
    : communicator_(communicator),
      memory_(memory),
      status_(memory.status()),
      launcher_(launcher),
      routes_(routes),
      proxy_(proxy),
      lane_(gpu_lane_of(communicator.group())) {
  communicator.services().health.add(lane_);
  try {
    communicator.services().gpu.add(communicator.group().id, *this);
  } catch (...) {
    communicator.services().gpu.remove(communicator.group().id);
    communicator.services().health.remove(lane_);
    throw;
  }
}

GpuWatch::~GpuWatch() {
  communicator_.services().gpu.remove(communicator_.group().id);
  pass_on_failure();
  collective_wait_.reset();
  copy_log();
  sums_.copy_sums();
  communicator_.services().health.remove(lane_);
}

int GpuWatch::rank_of(int world_rank) const {
  return static_cast<int>(std::find(lane_.world_ranks.begin(), lane_.world_ranks.end(), world_rank) -
                          lane_.world_ranks.begin());
}

void GpuWatch::on_route_note(int world_rank, RouteNote note) try {
  if (const int peer = rank_of(world_rank); peer < lane_.size()) routes_.on_note(peer, std::move(note));
} catch (...) {
  communicator_.monitor().fail(current_error());
}

void GpuWatch::look() {
  const bool has_work_left = launcher_.reap();
  copy_log();
  count_calls();
  if (!communicator_.group().has_failed()) {
    look_for_faults();
    look_for_waits(has_work_left);
  }
  pass_on_failure();
}

void GpuWatch::count_calls() {
  sums_.copy_sums();
  if (!communicator_.group().has_failed()) sums_.offer_samples();
}

void GpuWatch::pass_on_failure() {
  const GroupState& group = communicator_.group();
  if (!group.has_failed() && lane_.has_failed()) communicator_.monitor().fail(lane_.cause());
  if (!group.has_failed()) return;
  launcher_.abort();
  collective_wait_.reset();
  transfer_waits_.clear();
}

// A call that is still being logged comes with the next look.
void GpuWatch::copy_log() {
  const uint64_t begun = read(status_.begun_calls);
  for (uint64_t number = std::max(latest_.call.sequence, begun - std::min<uint64_t>(begun, logged_calls)) + 1;
       number <= begun; ++number) {
    const auto word = [&](LoggedWord index) {
      return read(status_.calls[number % logged_calls][index], flag_for(number));
    };
    const auto count = word(logged_count), detail = word(logged_detail), position = word(logged_position),
               refusals = word(logged_refusals);
    if (!count || !detail || !position || !refusals) continue;
    latest_ = {signature_in({{0, *count, *detail}}, number), *position, *refusals};
    lane_.note_begun(latest_.call);
  }
  const GpuLane::Completed completed = launcher_.completed();
  lane_.note_completed(std::min(completed.direct + completed.replayed, latest_.call.sequence));
}

// ---- Faults ----

void GpuWatch::confirm_last_call(Duration patience) {
  const auto is_logged = [&] { return lane_.report({}).begun >= read(status_.begun_calls); };
  device::Backoff backoff;
  while (!communicator_.group().has_failed() && !is_logged() && backoff.waited() < patience) backoff.pause();
  if (communicator_.group().has_failed()) return;
  std::vector<int> peers = routes_.used_peers();
  std::erase(peers, lane_.rank);
  communicator_.services().watchdog.prober().confirm_last_call(lane_, peers, patience - backoff.waited());
  if (lane_.has_failed()) communicator_.monitor().fail(lane_.cause());
}

void GpuWatch::look_for_faults() {
  if (read(status_.overlaps) != 0) {
    return communicator_.monitor().fail(
        {TUTTI_ERROR_ARGUMENT, describe_failure(communicator_.group().name, lane_.rank,
                                                "a graph's call ran at the same time as another call of the group. "
                                                "Order them by streams or events, or give each a group.")});
  }
  StatusPage::Disagreement& reported = status_.disagreement;
  if (const uint64_t peer_plus_one = read(reported.peer_plus_one); peer_plus_one != 0) {
    explain({static_cast<int>(peer_plus_one - 1), read_stamp(reported.ours), read_stamp(reported.theirs)});
  } else if (const std::optional<Disagreement> found = proxy_.disagreement()) {
    explain(*found);
  }
}

void GpuWatch::explain(const Disagreement& disagreement) {
  const auto& [peer, ours, theirs, is_send] = disagreement;
  const auto fail_with = [&](const std::string& sentence) {
    communicator_.monitor().fail({TUTTI_ERROR_MISMATCH, sentence});
  };
  if (signature_in(ours, 0).kind == CallKind::transfer) {
    const uint64_t number = std::max<uint64_t>(read(memory_.page_of(peer).transfers[is_send ? 1 : 0].begun), 1);
    return fail_with(describe_mismatch(communicator_.group().name, peer, signature_in(theirs, number), lane_.rank,
                                       signature_in(ours, number)));
  }
  const uint64_t number = read(status_.begun_calls);
  const Signature own_call = signature_in(ours, number);
  const int64_t refusals = lead_in(Stamp::refusals(), ours, theirs), calls = lead_in(Stamp::number(), ours, theirs);
  if (own_call == signature_in(theirs, number) && (refusals != 0 || calls == 0)) {
    const bool is_ahead = (refusals != 0 ? refusals : lead_in(Stamp::host_calls(), ours, theirs)) > 0;
    return fail_with(
        fmt::format("{}: before it, rank {} {} than rank {}. Every rank must make the same calls in the same order.",
                    describe_call(own_call, lane_.name), is_ahead ? lane_.rank : peer,
                    refusals != 0 ? "had more calls refused" : "made more host calls", is_ahead ? peer : lane_.rank));
  }
  // Two ranks cannot tell which of them is the odd one, so the watchdog asks the others first.
  const std::string sentence =
      describe_mismatch(lane_.name, peer, signature_in(theirs, number - calls), lane_.rank, own_call);
  if (lane_.size() == 2 || (since_mismatch_ && since_mismatch_->lap() > time_for_a_diagnosis))
    return fail_with(sentence);
  if (since_mismatch_) return;
  communicator_.services().watchdog.report_mismatch(lane_.id, std::min(number, number - calls), sentence);
  since_mismatch_.emplace();
}

// ---- Waits ----

void GpuWatch::look_for_waits(bool has_work_left) {
  const bool has_waits =
      std::atomic_ref(status_.has_waits).exchange(0) != 0 || collective_wait_ || !transfer_waits_.empty();
  Waiting collective;
  std::vector<TransferCounts> counts;
  for (const int peer : routes_.used_peers()) {
    PeerPage& page = memory_.page_of(peer);
    const uint64_t sends = read(page.transfers[1].begun), receives = read(page.transfers[0].begun);
    if (sends + receives != 0) counts.push_back({lane_.world_rank_of(peer), sends, receives, 1});
    for (int is_send = 0; has_waits && is_send < 2; ++is_send) {
      const Waiting own = read_waits(peer, is_send != 0, 0, collective_channels);
      collective.peers.insert(collective.peers.end(), own.peers.begin(), own.peers.end());
      collective.fingerprint += own.fingerprint;
      follow_transfers(peer, is_send != 0, read_waits(peer, is_send != 0, collective_channels, transfer_channels));
    }
  }
  communicator_.note_gpu_transfers(std::move(counts));
  charge_waits(collective);
  follow_collective(collective);
  if (!transfer_waits_.empty()) routes_.give_up_overdue();

  if (!has_work_left || collective_wait_ || !transfer_waits_.empty()) return start_wait_.reset();
  Wait& wait = continue_wait(start_wait_, launcher_.ended_calls() + latest_.call.sequence);
  if (wait.stopwatch.lap() > communicator_.monitor().timeout())
    communicator_.monitor().fail(error_for_late_kernel(communicator_));
}

GpuWatch::Waiting GpuWatch::read_waits(int peer, bool is_send, uint32_t first_channel, uint32_t channels) const {
  Waiting waiting;
  for (PeerPage::QueueNote& note : std::span(memory_.page_of(peer).queues[is_send ? 1 : 0] + first_channel, channels))
    waiting.fingerprint += read(note.wait);
  if (waiting.fingerprint == 0) return waiting;
  const bool is_in_network = peer == lane_.rank;
  waiting.peers.push_back({is_in_network ? next_leader.load() : peer, is_send, 0,
                           is_in_network ? Needs::Fatal::all_but_finalize : Needs::Fatal::any});
  return waiting;
}

// What a look finds stands for the time since the last. As on the host, a collective waits for its first sender.
void GpuWatch::charge_waits(const Waiting& collective) {
  const Duration watched = watching_.lap(), time = watched - std::exchange(charged_until_, watched);
  std::set<int> peers;
  if (!collective.peers.empty()) peers.insert(std::ranges::min(collective.peers, {}, &Needs::Peer::is_send).rank);
  for (const auto& [direction, wait] : transfer_waits_) peers.insert(direction.first);
  Health& health = communicator_.services().health;
  // Relaxed: only a count.
  for (const int peer : peers)
    health.nanoseconds_waited_for(lane_.world_rank_of(peer)).fetch_add(time.count(), std::memory_order_relaxed);
}

void GpuWatch::follow_collective(const Waiting& waiting) {
  if (waiting.peers.empty()) return collective_wait_.reset();
  Wait& wait = continue_wait(collective_wait_, waiting.fingerprint + latest_.call.sequence);
  follow(wait, lane_, latest_.call, waiting);
  const Duration waited = wait.stopwatch.lap();
  if (waited < std::max(stall_time, wait.next_question)) return;
  wait.next_question = waited + question_interval;
  for (const Needs::Peer& peer : waiting.peers) {
    communicator_.services().control.post(
        lane_.world_rank_of(peer.rank), Topic::gpu_position,
        Writer().put(communicator_.group().id).put(latest_.call).put(latest_.position).put(latest_.refusals));
  }
}

void GpuWatch::follow_transfers(int peer, bool is_send, Waiting waiting) {
  if (waiting.peers.empty()) return void(transfer_waits_.erase({peer, is_send}));
  PeerPage::TransferNote& note = memory_.page_of(peer).transfers[is_send ? 1 : 0];
  const uint64_t begun = std::max<uint64_t>(read(note.begun), 1);
  waiting.peers[0].position = begun - 1;
  follow(continue_wait(transfer_waits_[{peer, is_send}], waiting.fingerprint), communicator_.group(),
         signature_in(read_stamp(note.waiting), begun), waiting);
}

void GpuWatch::follow(Wait& wait, const GroupState& lane, const Signature& call, const Waiting& waiting) {
  Services& services = communicator_.services();
  Monitor& monitor = communicator_.monitor();
  const Duration waited = wait.stopwatch.lap();
  if (waited < stall_time) return;
  if (!wait.stall) {
    Stall stall{.group_id = lane.id, .call = call, .timeout_ms = monitor.timeout() / 1ms};
    for (const Needs::Peer& peer : waiting.peers)
      stall.awaited.push_back({lane.world_rank_of(peer.rank), peer.is_send, peer.position});
    wait.busy.emplace(services.health.busy_streams);
    wait.stall.emplace(services.health, std::move(stall), false);
    if (Timeline* timeline = services.health.timeline()) wait.in_timeline.emplace(*timeline, call, lane, waited);
  }
  wait.stall->set_waited(waited);

  const auto name = [&] { return describe_wait(call, waiting.peers[0].is_send, lane.name); };
  std::set<int> ranks;
  for (const Needs::Peer& peer : waiting.peers) {
    ranks.insert(peer.rank);
    const std::optional<Departure> departure = monitor.departure_of(peer.rank);
    if (!departure || !peer.is_lost_by(*departure)) continue;
    if (!wait.gone_since) wait.gone_since = waited;
    if (waited - *wait.gone_since >= grace_for_the_gone)
      return monitor.fail_for_departure(name(), peer.rank, *departure);
  }
  if (waited > monitor.timeout() + time_for_a_diagnosis)
    monitor.time_out(name(), monitor.describe_peers(std::vector(ranks.begin(), ranks.end())));
}

void GpuWatch::on_position(int world_rank, Reader& body) {
  const auto call = body.get<Signature>();
  const auto position = body.get<uint64_t>();
  const auto refusals = body.get<uint64_t>();
  // In this order: a GPU call that came before a refusal or a host call is then sure to be counted.
  const Position own = communicator_.sequencer().position();
  const bool has_refused =
      own.refusals > refusals && !launcher_.has_collectives_left() && read(status_.begun_calls) < call.sequence;
  const bool has_passed = position != 0 && own.numbers >= position &&
                          launcher_.launched_collectives() < call.sequence && !launcher_.has_had_graphs();
  if (!has_refused && !has_passed) return;
  const int peer = rank_of(world_rank);
  const GroupState& group = communicator_.group();
  const GroupReport report = group.report({1, group.id, position});
  const CallRecord* made = has_passed ? report.find_collective(position) : nullptr;
  Signature other = made != nullptr ? made->signature : Signature{};
  other.sequence = call.sequence;
  other.refusals = 0;
  communicator_.monitor().fail(
      {TUTTI_ERROR_MISMATCH,
       made != nullptr
           ? describe_mismatch(lane_.name, peer, call, lane_.rank, other)
           : fmt::format("{}: rank {} waits for rank {}, which {}.", describe_call(call, lane_.name), peer, lane_.rank,
                         has_refused || report.was_refused(position) ? report.describe_refusal()
                                                                     : "made a host call in its place")});
}

}  // namespace tutti
