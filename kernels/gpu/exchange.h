// Runs one round of a program on one block. Its first lanes each tend some flows, and whenever one has a slice that can
// move, the whole block moves it. So no flow waits for another, and bounded queues cannot deadlock a round.
//
// Beside what gpu/flow.h asks of it, a `Walk` has these for all threads. `there` is in reach:
//   fill(there, slice), drain(there, slice, to)
//   run_local(step)
#pragma once

#include "gpu/flow.h"

namespace tutti::kernels::gpu {

template <class Block, class Walk>
class Exchange {
 public:
  TUTTI_DEVICE Exchange(const Walk& walk, const Program& program, const Round& round)
      : walk_(walk),
        block_(walk.frame.block),
        round_(round),
        cursors_(round.flow_count <= most_shared_cursors
                     ? walk.room.cursors
                     : block_.reach(program.cursors + size_t{block_.index()} * program.widest_round,
                                    program.widest_round * sizeof(Cursor))),
        next_(block_.lane()) {}

  // False after an abort.
  TUTTI_DEVICE bool run() {
    for_own_flows([&](uint32_t index) {
      tender(index).start(round_.first_flow + index == walk_.room.forwarded_flow);
      open_flows_ += is_open(index) ? 1 : 0;
    });
    block_.any(false);
    for (bool is_first = true; is_first || block_.any(open_flows_ != 0); is_first = false) {
      if (block_.any(tend_next()) && !make_moves()) return false;
      // After the first sends, so that they are under way meanwhile.
      for (uint32_t step = round_.first_local; is_first && step < round_.end_local; ++step) walk_.run_local(step);
    }
    return true;
  }

 private:
  TUTTI_DEVICE bool tends() const { return block_.lane() < least(tending_lanes, round_.flow_count); }
  TUTTI_DEVICE bool is_open(uint32_t index) const { return cursors_[index].phase != Cursor::Phase::done; }
  TUTTI_DEVICE FlowTender<Block, Walk> tender(uint32_t index) const {
    return {walk_, walk_.tables.flow(round_.first_flow + index), cursors_[index]};
  }
  template <class Visit>
  TUTTI_DEVICE void for_own_flows(Visit visit) const {
    TUTTI_NO_UNROLL
    for (uint32_t index = block_.lane(); tends() && index < round_.flow_count; index += tending_lanes) visit(index);
  }

  // Whether the block has something to do: a move, or to give up.
  TUTTI_DEVICE bool tend_next() {
    if (!tends()) return false;
    Move& move = walk_.room.moves[block_.lane()];
    move.kind = Move::Kind::none;
    if (open_flows_ == 0) return false;
    do {
      next_ = next_ + tending_lanes < round_.flow_count ? next_ + tending_lanes : block_.lane();
    } while (!is_open(next_));
    if (tender(next_).tend(move, cursors_, round_.first_flow)) {
      idle_turns_ = 0;
      open_flows_ -= is_open(next_) ? 0 : 1;
      return move.kind != Move::Kind::none;
    }
    block_.pause();
    if (++idle_turns_ % Block::pauses_between_looks != 0) return false;
    for_own_flows([&](uint32_t index) {
      if (is_open(index)) tender(index).show_wait();
    });
    return is_aborted_ = walk_.frame.is_aborted();
  }

  TUTTI_DEVICE bool make_moves() {
    TUTTI_NO_UNROLL
    for (uint32_t lane = 0; lane < least(tending_lanes, round_.flow_count); ++lane) {
      const Move& move = walk_.room.moves[lane];
      if (move.kind == Move::Kind::none) continue;
      if (block_.any(!make(move))) return false;
      if (lane != block_.lane()) continue;
      tender(next_).finish(move);
      open_flows_ -= is_open(next_) ? 0 : 1;
    }
    return !block_.any(is_aborted_);
  }

  TUTTI_DEVICE bool make(const Move& move) const {
    using Kind = Move::Kind;
    const size_t bytes = move.slice.bytes;
    if (bytes == 0) return true;
    const bool is_in_cell = move.kind == Kind::fill_cell || move.kind == Kind::drain_cell;
    uint8_t* there = is_in_cell ? reinterpret_cast<uint8_t*>(walk_.room.cell) : block_.reach(move.slot, bytes);
    if (move.kind == Kind::fill || move.kind == Kind::fill_cell) {
      walk_.fill(there, move.slice);
      if (is_in_cell) write_cell(move);
    } else {
      if (is_in_cell && !read_cell(move)) return false;
      walk_.drain(there, move.slice, move.kind == Kind::forward ? move.next_slot : move.slice.to);
    }
    return true;
  }

  TUTTI_DEVICE Queue::Cell& cell_of(const Move& move) const {
    return *block_.reach(reinterpret_cast<Queue::Cell*>(move.slot), sizeof(Queue::Cell));
  }
  TUTTI_DEVICE void write_cell(const Move& move) const {
    block_.any(false);
    for (uint32_t line = block_.lane(); line * sizeof(uint64_t) < move.slice.bytes; line += block_.lanes())
      write_line(cell_of(move).data[line], walk_.room.cell[line], flag_for(move.number));
  }
  // The lines were written before the stamp, but may arrive after it.
  TUTTI_DEVICE bool read_cell(const Move& move) const {
    bool is_complete = true;
    for (uint32_t line = block_.lane(); line * sizeof(uint64_t) < move.slice.bytes; line += block_.lanes()) {
      is_complete &= walk_.frame.wait(
          [&] { return read_line(cell_of(move).data[line], flag_for(move.number), walk_.room.cell[line]); }, [] {});
    }
    return !block_.any(!is_complete);
  }

  const Walk& walk_;
  const Block& block_;
  const Round& round_;
  Cursor* cursors_;
  uint32_t next_;  // The flow that this lane tended last.
  uint32_t open_flows_ = 0;
  uint32_t idle_turns_ = 0;
  bool is_aborted_ = false;
};

}  // namespace tutti::kernels::gpu
