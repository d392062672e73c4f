#include "engine/gpu/fused_watch.h"

#include <algorithm>
#include <bit>

#include "device/pinned_words.h"
#include "engine/gpu/rank_gpu.h"
#include "health/call_text.h"

namespace tutti {

using namespace kernels::gpu;
using device::read;

namespace {

constexpr Duration question_interval = 500ms;

Membership lane_of(const Membership& group) {
  // Groups that ranks agree on have odd ids.
  return {(group.id & ~uint64_t{1}) ^ uint64_t{1} << 61, group.name + " (GPU)", group.world_ranks, group.rank};
}

// Its sequence is the call's position.
Signature read_signature(uint64_t (&words)[signature_words]) {
  return std::bit_cast<Signature>(std::array{read(words[0]), read(words[1]), read(words[2])});
}

Signature numbered(Signature call, uint64_t sequence) {
  call.sequence = sequence;
  return call;
}

}  // namespace

FusedWatch::FusedWatch(Communicator& communicator, FusedGroup& fused, const std::atomic<bool>& has_graphs)
    : communicator_(communicator), fused_(fused), has_graphs_(has_graphs), lane_(lane_of(communicator.group())) {
  communicator.services().health.add(lane_);
  communicator.services().gpu.add(communicator.group().id, *this);
}

FusedWatch::~FusedWatch() {
  communicator_.services().gpu.remove(communicator_.group().id);
  pass_on_failure();
  lane_.note_reached(read(fused_.status().begun_calls));
  communicator_.services().health.remove(lane_);
}

void FusedWatch::look() {
  fused_.release_buffers_of_ended_calls();
  if (!communicator_.group().has_failed()) {
    call_number_ = read(fused_.status().begun_calls);
    lane_.note_reached(call_number_);
    look_for_faults();
    look_for_waits();
  }
  pass_on_failure();
}

void FusedWatch::pass_on_failure() {
  const GroupState& group = communicator_.group();
  if (!group.has_failed() && lane_.has_failed()) communicator_.fail(lane_.cause());
  if (!group.has_failed()) return;
  fused_.abort(group.cause());
  wait_.reset();
}

void FusedWatch::look_for_faults() {
  StatusPage& status = fused_.status();
  if (read(status.overlaps) != 0) {
    return communicator_.fail(
        {TUTTI_ERROR_ARGUMENT, describe_failure(communicator_.group().name, lane_.rank,
                                                "a graph's call ran at the same time as another call of the group. "
                                                "Order them by streams or events, or give each a group.")});
  }
  for (int peer = 0; peer < lane_.size(); ++peer) {
    if (read(status.disagrees[peer]) == 0) continue;
    const uint64_t number = read(status.begun_calls);
    const Signature ours = read_signature(status.call), theirs = read_signature(status.theirs[peer]);
    if (numbered(ours, 0) != numbered(theirs, 0)) {
      return communicator_.fail({TUTTI_ERROR_MISMATCH, describe_mismatch(lane_.name, peer, numbered(theirs, number),
                                                                         lane_.rank, numbered(ours, number))});
    }
    const uint64_t our_order = read(status.call[word_of_order]), their_order = read(status.theirs[peer][word_of_order]);
    const bool by_refusals = (our_order ^ their_order) >> refusal_shift != 0;
    const bool is_ahead = our_order != their_order ? our_order > their_order : ours.sequence > theirs.sequence;
    return communicator_.fail(
        {TUTTI_ERROR_MISMATCH,
         fmt::format("{}: before it, rank {} {} than rank {}. Every rank must make the same calls in the same order.",
                     describe_call(numbered(ours, number), lane_.name), is_ahead ? lane_.rank : peer,
                     by_refusals ? "had more calls refused" : "made more host or uneven calls",
                     is_ahead ? peer : lane_.rank)});
  }
}

void FusedWatch::look_for_waits() {
  StatusPage& status = fused_.status();
  std::vector<int> peers;
  uint64_t fingerprint = call_number_;
  for (int peer = 0; peer < lane_.size(); ++peer) {
    uint64_t marks = 0;
    for (auto& channel : status.waits) marks += read(channel[peer]);
    if (marks != 0) peers.push_back(peer);
    fingerprint = fingerprint * 31 + marks;
  }
  if (peers.empty() && !fused_.has_work_left()) return wait_.reset();
  Wait& wait = wait_ && wait_->fingerprint == fingerprint ? *wait_ : wait_.emplace(fingerprint);
  const Duration waited = wait.stopwatch.lap();
  const Duration timeout = communicator_.monitor().timeout();
  if (!peers.empty() && waited >= stall_time) follow_stall(wait, peers, waited);
  if (peers.empty() && waited > timeout) communicator_.fail(error_for_late_kernel(communicator_));
}

void FusedWatch::follow_stall(Wait& wait, const std::vector<int>& peers, Duration waited) {
  Services& services = communicator_.services();
  Monitor& monitor = communicator_.monitor();
  const Signature positioned = read_signature(fused_.status().call);
  const Signature call = numbered(positioned, call_number_);
  if (std::exchange(logged_number_, call_number_) != call_number_) lane_.note_begun(call);
  if (!wait.stall) {
    Stall stall{.group_id = lane_.id, .call = call, .timeout_ms = monitor.timeout() / 1ms};
    for (const int peer : peers) stall.awaited.push_back({lane_.world_rank_of(peer)});
    wait.busy.emplace(services.health.busy_streams);
    wait.stall.emplace(services.health, std::move(stall), false);
  }
  wait.stall->set_waited(waited);

  const uint64_t refusals = read(fused_.status().call[word_of_order]) >> refusal_shift;
  const bool asks = waited >= wait.next_question;
  if (asks) wait.next_question = waited + question_interval;
  for (const int peer : peers) {
    const int world_rank = lane_.world_rank_of(peer);
    if (asks) {
      services.control.post(world_rank, Topic::gpu_position,
                            Writer().put(communicator_.group().id).put(call).put(positioned.sequence).put(refusals));
    }
    const std::optional<Departure> departure = monitor.departure_of(peer);
    if (!departure) continue;
    if (!wait.gone_since) wait.gone_since = waited;
    if (waited - *wait.gone_since >= grace_for_the_gone)
      return monitor.fail_for_departure(describe_call(call, lane_.name), peer, *departure);
  }
  if (waited > monitor.timeout() + time_for_a_diagnosis)
    monitor.time_out(describe_call(call, lane_.name), monitor.describe_peers(peers));
}

void FusedWatch::on_position(int from, Reader& body) {
  const auto call = body.get<Signature>();
  const auto position = body.get<uint64_t>();
  const auto refusals = body.get<uint64_t>();
  // In this order: a fused call that came before a refusal or a call through links is then sure to be counted.
  const Position own = communicator_.sequencer().position();
  const bool has_refused = static_cast<uint32_t>(own.refusals) > refusals && !fused_.has_work_left() &&
                           read(fused_.status().begun_calls) < call.sequence;
  const bool has_passed =
      position != 0 && own.numbers >= position && fused_.launched_calls() < call.sequence && !has_graphs_;
  if (!has_refused && !has_passed) return;
  const auto peer = std::find(lane_.world_ranks.begin(), lane_.world_ranks.end(), from) - lane_.world_ranks.begin();
  const GroupState& group = communicator_.group();
  const GroupReport report = group.report({1, group.id, position});
  const CallRecord* made = has_passed ? report.find_collective(position) : nullptr;
  Signature other = made != nullptr ? numbered(made->signature, call.sequence) : Signature{};
  other.refusals = 0;
  communicator_.fail(
      {TUTTI_ERROR_MISMATCH,
       made != nullptr
           ? describe_mismatch(lane_.name, static_cast<int>(peer), call, lane_.rank, other)
           : fmt::format("{}: rank {} waits for rank {}, which {}.", describe_call(call, lane_.name), peer, lane_.rank,
                         has_refused || report.was_refused(position) ? report.describe_refusal()
                                                                     : "made a host or uneven call in its place")});
}

}  // namespace tutti
