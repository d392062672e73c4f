// A collective's turn in its group, and what only the holder of the turn may use. Executors get nothing else.
#pragma once

#include <sched.h>

#include "engine/links.h"
#include "engine/operation.h"
#include "engine/own_copy.h"
#include "engine/plan_cache.h"
#include "link/shm/writer.h"

namespace tutti {

// Kept from call to call.
struct Workspace {
  Monitor& monitor;
  Sequencer& sequencer;
  Links& links;
  const Log& log;
  BufferPool& scratch;
  PlanCache plans;

  std::vector<Transfer> transfers;  // Those of the round that is under way.
  std::vector<kernels::Operand> operands;
  shm::SharedWriter board_writer;
  std::unique_ptr<ReductionLink> network;  // On a leader that has joined the network's reduction,
  Lane network_lane = Lane::collective;    // for the calls of this lane.
};

// As an operation, it is done once the turn is held or the group has failed. Later collectives are kept out while it
// lives. Unless its call is completed, the group fails.
class Turn : public Operation {
 public:
  Turn(Workspace& group_workspace, const Ticket& ticket, const Signature& call)
      : Operation(group_workspace.monitor), workspace(group_workspace), signature(call), ticket_(ticket) {}
  ~Turn() override {
    if (!is_complete_) [[unlikely]] {
      if (!group().has_failed()) monitor().fail(out_of_memory());
      if (is_counted_ && counters().collective_timer.is_running()) counters().collective_timer.end(nullptr);
    }
    workspace.sequencer.end_turn(ticket_, is_held_, is_complete_);
  }

  Workspace& workspace;
  const Signature signature;
  // How often a short message is looked for before it becomes a transfer.
  int polls = 1;
  int yields = 0;           // Between those looks, where the thread shares its core.
  bool has_a_core = false;  // The thread that advances it shares none with another rank, or with computation.
  OwnCopy own_copy;         // Of the round that is under way.

  const GroupState& group() const { return monitor().group; }
  Link& link(int peer) const { return workspace.links.to(Lane::collective, peer); }
  bool is_held() const { return is_held_; }
  bool is_complete() const { return is_complete_; }

  Progress advance() noexcept override {
    is_held_ = is_held_ || workspace.sequencer.has_come(ticket_);
    if (is_held_ || group().has_failed()) [[likely]]
      return Progress::done;
    const uint64_t ended = workspace.sequencer.ended_calls();
    if (std::exchange(ended_before_, ended) != ended) note_progress();
    return Progress::none;
  }

  void prepare_to_sleep(WakeSources& sources) override { sources.doorbell = true; }

  // For the short calls that the timer passes over, where an ordinary wait would take a tenth of their time.
  [[gnu::noinline]] bool yield_to(int peer) {
    if (yields == 0 || counters().collective_timer.is_running()) return false;
    --yields;
    const Instant start = Clock::now();
    sched_yield();
    const Duration waited = Clock::now() - start;
    counters().of(signature.kind).add_time(waited);
    // Relaxed: only a count.
    monitor()
        .health.nanoseconds_waited_for(group().world_rank_of(peer))
        .fetch_add(waited.count(), std::memory_order_relaxed);
    return true;
  }

  // Makes a transfer of the round the next in its link's order.
  static Transfer& place(Transfer& transfer) {
    // Relaxed: only the holder of the turn uses this lane.
    std::atomic<uint64_t>& issued = (transfer.is_send ? transfer.link->sends : transfer.link->receives).issued;
    transfer.position = issued.load(std::memory_order_relaxed);
    issued.store(transfer.position + 1, std::memory_order_relaxed);
    return transfer;
  }
  Transfer& post(const Transfer& transfer) const { return place(workspace.transfers.emplace_back(transfer)); }

  // Moves the round's transfers, and its own copy while they wait. Once it is done, the next round may begin.
  [[gnu::noinline]] Progress advance_round() {
    const Progress progress = advance_all(workspace.transfers);
    if (progress == Progress::done) {
      workspace.transfers.clear();
      own_copy.finish();
      return progress;
    }
    const Transfer& first = workspace.transfers.front();
    return own_copy.keep_up(first.bytes - first.moved, progress == Progress::none) ? Progress::some : progress;
  }

  // Only the first counts. `begin` does it too, for a call whose first message cannot wait.
  void count() {
    if (std::exchange(is_counted_, true)) return;
    counters().begin_collective(signature, std::max(bytes_of(signature, group().size()), bytes_of_blocks_));
  }

  // Enter the call in the group's history, and in the timeline if there is one. Only the first `begin` counts.
  void begin() {
    if (std::exchange(has_begun_, true)) return;
    count();
    monitor().group.note_begun(signature);
    if (monitor().health.timeline() != nullptr) [[unlikely]]
      began_ns_ = monitor().health.timeline()->begin_call(signature, group());
  }
  // For a call that has got as far as PairCall::has_sent.
  void take_over() { is_held_ = is_counted_ = has_begun_ = has_sent_ = true; }
  bool has_sent() const { return has_sent_; }
  void complete() {
    begin();
    is_complete_ = true;
    counters().complete_collective();
    monitor().group.note_completed(signature.sequence);
    if (began_ns_ != 0) [[unlikely]]
      monitor().health.timeline()->add_call(signature, group().name, began_ns_);
  }

 protected:
  void list(Needs& needs) override { needs.call = signature; }
  void note_waiting() override {
    if (is_counted_) counters().collective_timer.note_waiting(counters().of(signature.kind));
  }

  uint64_t bytes_of_blocks_ = 0;  // Where the signature does not tell.

 private:
  CallCounters& counters() const { return monitor().group.counters; }

  Ticket ticket_;
  uint64_t ended_before_ = 0;
  int64_t began_ns_ = 0;
  bool is_held_ = false;
  bool is_counted_ = false;
  bool has_begun_ = false;
  bool has_sent_ = false;
  bool is_complete_ = false;
};

}  // namespace tutti
