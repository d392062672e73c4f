#include "engine/gpu/team_watch.h"

#include <algorithm>
#include <bit>

#include "device/pinned_words.h"
#include "engine/gpu/rank_gpu.h"
#include "engine/waiter.h"
#include "health/call_text.h"

namespace tutti {

using namespace kernels::gpu;
using device::read;

namespace {

constexpr Duration question_interval = 500ms;

Membership lane_of(const Membership& group) {
  // Groups that ranks agree on have odd ids.
  return {(group.id & ~uint64_t{1}) ^ uint64_t{1} << 62, group.name + " (GPU)", group.world_ranks, group.rank};
}

// Its sequence is the call's position.
Signature read_signature(uint64_t (&words)[kSignatureWords]) {
  return std::bit_cast<Signature>(std::array{read(words[0]), read(words[1]), read(words[2])});
}

Signature numbered(Signature call, uint64_t sequence) {
  call.sequence = sequence;
  return call;
}

}  // namespace

TeamWatch::TeamWatch(Communicator& communicator, Team& team, const std::atomic<bool>& has_graphs)
    : communicator_(communicator), team_(team), has_graphs_(has_graphs), lane_(lane_of(communicator.group())) {
  communicator.services().health.add(lane_);
  communicator.services().gpu.add(communicator.group().id, *this);
}

TeamWatch::~TeamWatch() {
  communicator_.services().gpu.remove(communicator_.group().id);
  pass_on_failure();
  lane_.note_reached(read(team_.board().begun_calls));
  communicator_.services().health.remove(lane_);
}

void TeamWatch::look() {
  team_.release_buffers_of_ended_calls();
  if (!communicator_.group().has_failed()) {
    call_number_ = read(team_.board().begun_calls);
    lane_.note_reached(call_number_);
    look_for_faults();
    look_for_waits();
  }
  pass_on_failure();
}

void TeamWatch::pass_on_failure() {
  const GroupState& group = communicator_.group();
  if (!group.has_failed() && lane_.has_failed()) communicator_.fail(lane_.cause());
  if (!group.has_failed()) return;
  team_.abort(group.cause());
  wait_.reset();
}

void TeamWatch::look_for_faults() {
  Board& board = team_.board();
  if (read(board.overlaps) != 0) {
    return communicator_.fail(
        {TUTTI_ERROR_ARGUMENT, describe_failure(communicator_.group().name, lane_.rank,
                                                "a graph's call ran at the same time as another call of the group. "
                                                "Order them by streams or events, or give each a group.")});
  }
  for (int peer = 0; peer < lane_.size(); ++peer) {
    if (read(board.disagrees[peer]) == 0) continue;
    const uint64_t number = read(board.begun_calls);
    const Signature ours = read_signature(board.call), theirs = read_signature(board.theirs[peer]);
    if (numbered(ours, 0) != numbered(theirs, 0)) {
      return communicator_.fail({TUTTI_ERROR_MISMATCH, describe_mismatch(lane_.name, peer, numbered(theirs, number),
                                                                         lane_.rank, numbered(ours, number))});
    }
    return communicator_.fail(
        {TUTTI_ERROR_MISMATCH,
         fmt::format(
             "{}: before it, rank {} made more host, uneven or refused calls than rank {}. Every rank must make "
             "the same calls in the same order.",
             describe_call(numbered(ours, number), lane_.name), ours.sequence > theirs.sequence ? lane_.rank : peer,
             ours.sequence > theirs.sequence ? peer : lane_.rank)});
  }
}

void TeamWatch::look_for_waits() {
  Board& board = team_.board();
  std::vector<int> peers;
  uint64_t fingerprint = call_number_;
  for (int peer = 0; peer < lane_.size(); ++peer) {
    uint64_t marks = 0;
    for (auto& channel : board.waits) marks += read(channel[peer]);
    if (marks != 0) peers.push_back(peer);
    fingerprint = fingerprint * 31 + marks;
  }
  if (peers.empty() && !team_.has_work_left()) return wait_.reset();
  Wait& wait = wait_ && wait_->fingerprint == fingerprint ? *wait_ : wait_.emplace(fingerprint);
  const Duration waited = wait.stopwatch.lap();
  const Duration timeout = communicator_.services().timeout;
  if (!peers.empty() && waited >= stall_time) follow_stall(wait, peers, waited);
  if (peers.empty() && waited > timeout) communicator_.fail(error_for_late_kernel(communicator_));
}

void TeamWatch::follow_stall(Wait& wait, const std::vector<int>& peers, Duration waited) {
  Services& services = communicator_.services();
  const Signature positioned = read_signature(team_.board().call);
  const Signature call = numbered(positioned, call_number_);
  if (std::exchange(logged_number_, call_number_) != call_number_) lane_.note_begun(call);
  if (!wait.stall) {
    Stall stall{.group_id = lane_.id, .call = call};
    for (const int peer : peers) stall.awaited.push_back({lane_.world_rank_of(peer)});
    wait.busy.emplace(services.health.busy_streams);
    wait.stall.emplace(services.health, std::move(stall), false);
  }
  wait.stall->set_waited(waited);

  const bool asks = positioned.sequence != 0 && waited >= wait.next_question;
  if (asks) wait.next_question = waited + question_interval;
  for (const int peer : peers) {
    const int world_rank = lane_.world_rank_of(peer);
    if (asks) {
      services.control.post(world_rank, Topic::gpu_position,
                            Writer().put(communicator_.group().id).put(call).put(positioned.sequence));
    }
    services.control.watch(world_rank);
    const std::optional<Departure> departure = services.control.departure_of(world_rank);
    if (!departure) continue;
    if (!wait.gone_since) wait.gone_since = waited;
    if (waited - *wait.gone_since >= grace_for_the_gone)
      return fail_for_departure(communicator_, describe_call(call, lane_.name), peer, *departure);
  }
  if (waited > services.timeout + time_for_a_diagnosis) {
    communicator_.fail({TUTTI_ERROR_TIMEOUT, fmt::format("{}: {}", describe_call(call, lane_.name),
                                                         describe_timeout(communicator_, peers))});
  }
}

void TeamWatch::on_position(int from, Reader& body) {
  const auto call = body.get<Signature>();
  const auto position = body.get<uint64_t>();
  // In this order: a fused call that came before a call through links is then sure to be counted.
  if (communicator_.calls_made() < position || team_.launched_calls() >= call.sequence || has_graphs_) return;
  const auto peer = std::find(lane_.world_ranks.begin(), lane_.world_ranks.end(), from) - lane_.world_ranks.begin();
  const GroupState& group = communicator_.group();
  const GroupReport report = group.report({1, group.id, position});
  const CallRecord* own = report.find_collective(position);
  communicator_.fail(
      {TUTTI_ERROR_MISMATCH,
       own != nullptr
           ? describe_mismatch(lane_.name, static_cast<int>(peer), call, lane_.rank,
                               numbered(own->signature, call.sequence))
           : fmt::format("{}: rank {} waits for rank {}, which {}.", describe_call(call, lane_.name), peer, lane_.rank,
                         report.was_refused(position) ? "had this call refused for its arguments"
                                                      : "made a host or uneven call in its place")});
}

}  // namespace tutti
