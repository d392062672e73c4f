// The body of the kernel that runs sends and receives. Each block has flows of its own.
//
// Batches on different streams run beside each other and beside a collective. A message's parts must keep their order
// on all their channels, so a launch holds the turnstile of a direction until all its flows that way have ended.
#pragma once

#include "gpu/exchange.h"

namespace tutti::kernels::gpu {

template <class Block>
class BatchWalk {
 public:
  TUTTI_DEVICE BatchWalk(const Block& block, ProgramRoom& own_room, const BatchCall& call)
      : frame(block, call.group),
        room(own_room),
        tables(block, own_room, call.program,
               call.program.data == nullptr ? call.inline_program : block.reach(call.program.data, call.program.bytes)),
        call_(call) {}

  const Frame<Block> frame;
  ProgramRoom& room;
  const Tables tables;

  TUTTI_DEVICE void run() const {
    const Block& block = frame.block;
    if (block.lane() == 0) {
      room.frame.began_ns = block.nanoseconds();
      room.forwarded_flow = no_index;
    }
    bool is_complete = !block.any(block.lane() == 0 && !(frame.is_sound() && (!call_.is_replay || frame.may_replay())));
    const uint32_t rounds = call_.program.round_count;
    for (uint32_t round = 0; is_complete && round < rounds; ++round)
      is_complete =
          Exchange<Block, BatchWalk>(*this, call_.program, tables.round(block.index() * rounds + round)).run();
    Receipt& receipt = *block.reach(call_.receipt, sizeof(Receipt));
    bool has_failed = false;
    if (!frame.leave(is_complete, receipt.leaving_blocks, call_.count, room.frame, tables.extras<FloatOutput>(),
                     call_.output_count, has_failed))
      return;
    // The host takes the call's outcome for final, and may free its memory, once it sees this.
    release_word(receipt.has_ended, 1);
  }

  // ---- For gpu/flow.h ----

  TUTTI_DEVICE const QueueView& queues() const { return call_.queues; }
  TUTTI_DEVICE static uint32_t channel_of(const Flow& flow) { return flow.channel; }
  TUTTI_DEVICE static bool is_wanted(uint32_t /*index*/) { return true; }
  TUTTI_DEVICE static uint32_t pieces_of(uint32_t /*index*/) { return 1; }
  TUTTI_DEVICE static Forwarding forwarding_of(uint32_t /*index*/) { return {no_index, no_index}; }

  TUTTI_DEVICE Slice message(uint32_t index, uint32_t /*piece*/) const {
    const BatchStep& own = tables.step<BatchStep>(index);
    return {own.from,
            own.to,
            own.bytes,
            {{0, own.count_word, own.detail_word}},
            own.from != nullptr ? own.registration : 0,
            own.to != nullptr ? own.registration : 0,
            index};
  }

  TUTTI_DEVICE static bool has_turnstile(const Flow& /*flow*/) { return true; }

  // Direct calls pass in the order in which they were made, and a replay when it comes.
  TUTTI_DEVICE bool enter(const Flow& flow, uint32_t /*index*/) const {
    Turnstile& turnstile = frame.turnstile(flow.route.peer, flow.is_send);
    const uint64_t own = address(call_.receipt) / alignof(Receipt);
    const bool is_due = flow.ticket == 0 || read_word(turnstile.ended_tickets) == flow.ticket - 1;
    if (!is_due) return false;
    const uint64_t holder = replace_in_word(turnstile.holder, 0, own << count_bits | flow.flow_count);
    if (holder != 0 && holder >> count_bits != own) return false;
    // Acquire: pairs with the first fence in leave().
    fence_within_gpu();
    if (holder == 0) {
      write_word(frame.page_of(flow.route.peer).transfers[flow.is_send].begun,
                 add_to_word(turnstile.messages, flow.message_count) + flow.message_count);
    }
    return true;
  }

  TUTTI_DEVICE void leave(const Flow& flow) const {
    Turnstile& turnstile = frame.turnstile(flow.route.peer, flow.is_send);
    // Release: hands the queue's counters to the next launch.
    fence_within_gpu();
    const uint64_t holder = add_to_word(turnstile.holder, ~uint64_t{0}) - 1;
    if (holder % (1U << count_bits) != 0) return;
    if (flow.ticket != 0) add_to_word(turnstile.ended_tickets, 1);
    add_to_word(turnstile.holder, 0 - holder);
  }

  // ---- For gpu/exchange.h ----

  TUTTI_DEVICE void fill(uint8_t* there, const Slice& slice) const {
    copy(there, frame.block.reach(slice.from, slice.bytes), slice.bytes, thread());
  }
  TUTTI_DEVICE void drain(const uint8_t* there, const Slice& slice, uint8_t* to) const {
    copy(frame.block.reach(to, slice.bytes), there, slice.bytes, thread());
  }

  // Threads run in any order, so a copy onto itself goes through shared memory, in memmove's order. Such a round has no
  // flows, which leaves the cursors' room free.
  TUTTI_DEVICE void run_local(uint32_t index) const {
    const Block& block = frame.block;
    const BatchStep& own = tables.step<BatchStep>(index);
    const uint8_t* from = block.reach(own.from, own.bytes);
    uint8_t* to = block.reach(own.to, own.bytes);
    const bool goes_down = address(own.to) < address(own.from);
    if ((goes_down ? address(own.from) - address(own.to) : address(own.to) - address(own.from)) >= own.bytes) {
      copy(to, from, own.bytes, thread());
      block.any(false);
      return;
    }
    TUTTI_NO_UNROLL
    for (size_t moved = 0; moved < own.bytes;) {
      const size_t bytes = least(sizeof room.cursors, own.bytes - moved);
      const size_t offset = goes_down ? moved : own.bytes - moved - bytes;
      copy(room.cursors, from + offset, bytes, thread());
      block.any(false);
      copy(to + offset, room.cursors, bytes, thread());
      block.any(false);
      moved += bytes;
    }
  }

 private:
  static constexpr int count_bits = 8;

  TUTTI_DEVICE Thread thread() const { return {frame.block.lane(), frame.block.lanes()}; }

  const BatchCall& call_;
};

}  // namespace tutti::kernels::gpu
