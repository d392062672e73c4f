// The body of the kernel that runs any plan. Each block walks it once for each of its windows: see gpu/windows.h.
#pragma once

#include "gpu/average.h"
#include "gpu/compression.h"
#include "gpu/exchange.h"

namespace tutti::kernels::gpu {

template <class Block>
class PlanWalk {
 public:
  TUTTI_DEVICE PlanWalk(const Block& block, ProgramRoom& own_room, const PlanCall& call)
      : frame(block, call.group),
        room(own_room),
        tables(block, own_room, call.program, block.reach(call.program.data, call.program.bytes)),
        call_(call) {}

  const Frame<Block> frame;
  ProgramRoom& room;
  const Tables tables;

  TUTTI_DEVICE void run() const {
    const Block& block = frame.block;
    bool is_complete = !block.any(block.lane() == 0 && !frame.enter(call_.order, room.frame));
    for (bool is_first = true; is_complete && block.any(block.lane() == 0 && take_window(is_first)); is_first = false) {
      for (uint32_t round = 0; is_complete && round < call_.program.round_count; ++round)
        is_complete = Exchange<Block, PlanWalk>(*this, call_.program, tables.round(round)).run();
    }
    frame.leave_collective(is_complete, call_.order, room.frame, room.frame.fused_calls,
                           call_.outputs != nullptr
                               ? block.reach(call_.outputs, call_.output_count * sizeof(FloatOutput))
                               : call_.few_outputs,
                           call_.output_count);
  }

  // ---- For gpu/flow.h ----

  TUTTI_DEVICE const QueueView& queues() const { return call_.queues; }
  TUTTI_DEVICE uint32_t channel_of(const Flow& /*flow*/) const { return frame.block.index(); }

  TUTTI_DEVICE bool is_wanted(uint32_t index) const {
    return room.window_index == 0 || step(index).action == Action::network_reduce || length(step(index)) != 0;
  }
  // Where a run of chunks is not one stretch of memory, each is a message of its own.
  TUTTI_DEVICE uint32_t pieces_of(uint32_t index) const { return runs_are_contiguous() ? 1 : step(index).run; }

  TUTTI_DEVICE Slice message(uint32_t index, uint32_t piece) const {
    const PlanStep& own = step(index);
    const bool is_plain = own.action != Action::recv_reduce && !is_scaled(own.from);
    Slice slice{.bytes = stored_bytes(own.action == Action::send ? own.from : own.to, length(own)),
                .stamp = call_.order.stamp,
                .step = index};
    slice.stamp.words[0] = room.frame.order_word;
    if (call_.has_private_counts) slice.stamp.words[1] = private_count(own);
    if (slice.bytes == 0) return slice;
    if (own.action != Action::recv) {
      slice.from = address_of(own.from, piece);
      slice.from_registration = is_plain ? registration_of(own.from) : 0;
    }
    if (own.action != Action::send) {
      slice.to = address_of(own.to, piece);
      slice.to_registration = is_plain ? registration_of(own.to) : 0;
    }
    return slice;
  }

  TUTTI_DEVICE Forwarding forwarding_of(uint32_t index) const {
    const PlanStep& own = step(index);
    return {pieces_of(index) == 1 ? own.next_flow : no_index, own.flow_before};
  }

  // The leaders of all hosts must hand the network their slices in one order: window by window.
  TUTTI_DEVICE static bool has_turnstile(const Flow& flow) { return flow.is_in_network; }
  TUTTI_DEVICE bool enter(const Flow& /*flow*/, uint32_t index) const {
    return read_word(frame.ledger().network_turn) ==
           room.window_index * call_.network_steps + step(index).network_order;
  }
  TUTTI_DEVICE void leave(const Flow& flow) const {
    if (flow.is_in_network) add_to_word(frame.ledger().network_turn, 1);
  }

  // ---- For gpu/exchange.h ----

  TUTTI_DEVICE void fill(uint8_t* there, const Slice& slice) const {
    take(there, slice.from, slice.bytes, is_scaled(step(slice.step).from));
  }

  TUTTI_DEVICE void drain(const uint8_t* there, const Slice& slice, uint8_t* to) const {
    const PlanStep& own = step(slice.step);
    if (own.action != Action::recv_reduce) return copy(reach(to, slice.bytes), there, slice.bytes, thread());
    combine(to, slice.bytes, 2, is_scaled(own.from) ? 0 : no_index, [&](uint32_t operand) {
      return operand == 0 ? Operand{reach(slice.from, slice.bytes), own.from_terms} : Operand{there, own.peer_terms};
    });
  }

  TUTTI_DEVICE void run_local(uint32_t index) const {
    const PlanStep& own = step(index);
    const size_t bytes = length(own);
    if (own.wire_operands != 0 || own.to.buffer == Buffer::wire) return convert(own, bytes);
    TUTTI_NO_UNROLL
    for (uint32_t piece = 0; bytes != 0 && piece < pieces_of(index); ++piece) {
      uint8_t* to = address_of(own.to, piece);
      if (own.action == Action::copy) {
        take(reach(to, bytes), address_of(own.from, piece), bytes, is_scaled(own.from));
        continue;
      }
      const PlanOperand* operands = tables.extras<PlanOperand>() + own.first_operand;
      combine(to, bytes, own.operand_count, call_.scales ? own.raw_operand : no_index, [&](uint32_t operand) {
        return Operand{reach(address_of(operands[operand].chunk, piece), bytes), operands[operand].terms};
      });
    }
  }

 private:
  // For one thread. False after the block's last.
  TUTTI_DEVICE bool take_window(bool is_first) const {
    room.window_index = is_first ? frame.block.index() : room.window_index + call_.windows.blocks;
    if (!call_.windows.has(room.window_index)) return false;
    room.window = call_.windows.at(room.window_index);
    room.forwarded_flow = no_index;
    return true;
  }

  TUTTI_DEVICE const PlanStep& step(uint32_t index) const { return tables.step<PlanStep>(index); }
  TUTTI_DEVICE Thread thread() const { return {frame.block.lane(), frame.block.lanes()}; }
  template <class T>
  TUTTI_DEVICE T* reach(T* data, size_t bytes) const {
    return frame.block.reach(data, bytes);
  }

  // ---- Arithmetic ----

  TUTTI_DEVICE bool is_scaled(Chunk chunk) const { return call_.scales && chunk.is_raw; }
  TUTTI_DEVICE size_t elements_in(size_t bytes) const { return bytes >> call_.windows.element_shift; }
  TUTTI_DEVICE Scalar scalar() const { return {reach(call_.scalar.address, 1), call_.scalar.bits}; }

  TUTTI_DEVICE void take(uint8_t* there, const uint8_t* from, size_t bytes, bool scales) const {
    const uint8_t* data = reach(from, bytes);
    if (scales) return scale(call_.type, there, data, scalar(), elements_in(bytes), thread());
    if (there != data) copy(there, data, bytes, thread());
  }

  TUTTI_DEVICE Workbench& workbench() const {
    return *reach(call_.workbenches + frame.block.index(), sizeof(Workbench));
  }
  TUTTI_DEVICE Operand* room_for_operands(uint32_t count) const {
    return count <= ProgramRoom::operand_capacity ? room.operands : workbench().operands;
  }

  // An operand that is to be scaled passes through the workbench, a stretch at a time.
  template <class OperandAt>
  TUTTI_DEVICE void combine(uint8_t* to, size_t bytes, uint32_t count, uint32_t scaled, OperandAt operand_at) const {
    const Block& block = frame.block;
    Workbench& bench = workbench();
    Operand* operands = room_for_operands(count);
    TUTTI_NO_UNROLL
    for (size_t done = 0; done < bytes;) {
      const size_t part = scaled == no_index ? bytes : least(bytes - done, Workbench::scaled_bytes);
      const auto rest_of = [&](const Operand& whole) { return static_cast<const uint8_t*>(whole.data) + done; };
      TUTTI_NO_UNROLL
      for (uint32_t i = block.lane(); i < count; i += block.lanes()) {
        const Operand whole = operand_at(i);
        operands[i] = {i == scaled ? bench.scaled : rest_of(whole), whole.terms};
      }
      if (scaled != no_index)
        scale(call_.type, bench.scaled, rest_of(operand_at(scaled)), scalar(), elements_in(part), thread());
      block.any(false);
      if (call_.averages_integers) {
        average(call_.type, reach(to + done, part), operands, count, elements_in(part), thread());
      } else {
        reduce({reach(to + done, part), operands, count, elements_in(part), call_.group.size, call_.type, call_.op},
               thread());
      }
      block.any(false);
      done += part;
    }
  }

  // A reduce step that takes or gives the wire format.
  TUTTI_DEVICE void convert(const PlanStep& own, size_t bytes) const {
    if (bytes == 0) return;
    const auto data_of = [&](Chunk chunk) { return reach(address_of(chunk, 0), stored_bytes(chunk, bytes)); };
    Operand* operands = room_for_operands(own.operand_count);
    TUTTI_NO_UNROLL
    for (uint32_t i = frame.block.lane(); i < own.operand_count; i += frame.block.lanes()) {
      const PlanOperand& operand = tables.extras<PlanOperand>()[own.first_operand + i];
      operands[i] = {data_of(operand.chunk), operand.terms};
    }
    frame.block.any(false);
    recode(recoding_for(call_.type, call_.op, call_.wire, own.operand_count - own.wire_operands,
                        own.to.buffer == Buffer::wire),
           data_of(own.to), operands, own.operand_count, elements_in(bytes), thread());
    frame.block.any(false);
  }

  // ---- From chunks to bytes, as engine/host/layout.h does on the host ----

  TUTTI_DEVICE bool runs_are_contiguous() const {
    return call_.cuts_buffers || room.window.bytes == call_.windows.total_bytes;
  }
  TUTTI_DEVICE uint64_t registration_of(Chunk chunk) const {
    return chunk.buffer == Buffer::input    ? call_.in_registration
           : chunk.buffer == Buffer::output ? call_.out_registration
                                            : 0;
  }
  TUTTI_DEVICE Extent extent(Buffer buffer, size_t index) const {
    const Extent* extents = buffer == Buffer::input ? call_.in_extents : call_.out_extents;
    return extents == nullptr ? Extent{index * call_.count, call_.count} : *reach(extents + index, sizeof(Extent));
  }

  // What so many bytes of the call's type take in the chunk.
  TUTTI_DEVICE size_t stored_bytes(Chunk chunk, size_t bytes) const {
    return chunk.buffer == Buffer::wire ? encoded_bytes(encoding_of_wire(call_.wire), elements_in(bytes)) : bytes;
  }

  TUTTI_DEVICE uint8_t* address_of(Chunk chunk, uint32_t further) const {
    const size_t index = chunk.index + further;
    if (chunk.buffer == Buffer::scratch || chunk.buffer == Buffer::wire) {
      const size_t chunks_before = chunk.buffer == Buffer::wire ? call_.scratch_chunks : 0;
      return call_.scratch + frame.block.index() * call_.scratch_stride + chunks_before * room.window.chunk_bytes +
             index * stored_bytes(chunk, room.window.chunk_bytes);
    }
    uint8_t* base = (chunk.buffer == Buffer::input ? const_cast<uint8_t*>(call_.in) : call_.out) + room.window.begin;
    if (call_.cuts_buffers) return base + index * room.window.chunk_bytes;
    return base + (extent(chunk.buffer, index).offset << call_.windows.element_shift);
  }

  // Of the step's run where that is contiguous, else of one of its chunks.
  TUTTI_DEVICE size_t length(const PlanStep& own) const {
    if (own.is_empty) return 0;
    if (call_.cuts_buffers) {
      return least((size_t{own.logical} + own.run) * room.window.chunk_bytes, room.window.bytes) -
             least(own.logical * room.window.chunk_bytes, room.window.bytes);
    }
    if (call_.has_private_counts) return clip(private_count(own));
    if (call_.in_extents == nullptr && call_.out_extents == nullptr)
      return room.window.bytes * (runs_are_contiguous() ? own.run : 1);
    return clip(extent(call_.in_extents != nullptr ? Buffer::input : Buffer::output, own.logical).count);
  }

  TUTTI_DEVICE size_t private_count(const PlanStep& own) const {
    if (own.action == Action::recv && own.to.buffer == Buffer::scratch)
      return extent(Buffer::output, own.logical).count;
    const Chunk chunk = own.action == Action::send || own.to.buffer == Buffer::scratch ? own.from : own.to;
    return (chunk.buffer == Buffer::scratch ? extent(Buffer::input, own.logical) : extent(chunk.buffer, chunk.index))
        .count;
  }

  TUTTI_DEVICE size_t clip(size_t count) const {
    const size_t bytes = count << call_.windows.element_shift;
    return least(bytes - least(room.window.begin, bytes), room.window.bytes);
  }

  const PlanCall& call_;
};

}  // namespace tutti::kernels::gpu
