// The executors on boards: `two_shot`'s all-reduce and `direct`'s exchanges on one host, with the bits of their plans.
// They go in steps as MessageCall. Where any rank has no board to spare or is better off without, all end declined.
// The call then runs as messages. A rank with a long buffer from tutti_mem_alloc declines: peers read that in place.
#pragma once

#include "cpu/copy.h"
#include "engine/host/boards.h"

namespace tutti {

inline size_t whole_lines(size_t bytes) { return (bytes + cache_line_bytes - 1) & ~(cache_line_bytes - 1); }

// Cuts a call's buffers into a part for each rank, and the parts into pieces that fit a board's areas.
class BoardParts {
 public:
  BoardParts(const Call& call, int ranks, size_t areas, const plan::Machine& machine) : call_(call) {
    const size_t bytes = call.count * type_bytes(call.type), parts = static_cast<size_t>(ranks);
    part_bytes_ = call.kind == CallKind::all_reduce ? whole_lines((bytes + parts - 1) / parts) : bytes;
    total_bytes_ = call.is_elementwise() ? bytes : bytes * parts;
    // A step's areas and buffers stay in the private cache. Ranks that share cores gain more from fewer steps.
    const size_t room =
        machine.ranks_per_core > 1 ? shm::board_bytes : std::min(machine.cache_bytes / 8, shm::board_bytes);
    const size_t longest = std::max(room / areas / 4096 * 4096, size_t{8192}) - kernels::read_ahead_bytes;
    count_ = (part_bytes_ + longest - 1) / longest;
    piece_bytes_ = whole_lines((part_bytes_ + count_ - 1) / count_);
  }

  size_t count() const { return count_; }
  size_t part_bytes() const { return part_bytes_; }
  // Between the starts of two areas. The gap keeps one's prefetching out of the next.
  size_t area_stride() const { return piece_bytes_ + kernels::read_ahead_bytes; }

  size_t length(int rank, size_t piece) const {
    const size_t begin = std::min(piece * piece_bytes_, part_bytes_);
    return std::min({piece_bytes_, part_bytes_ - begin, total_bytes_ - offset(rank, piece)});
  }
  const std::byte* input(int rank, size_t piece) const {
    return call_.in + offset(call_.kind == CallKind::all_gather ? 0 : rank, piece);
  }
  std::byte* output(int rank, size_t piece) const {
    return call_.out + offset(call_.kind == CallKind::reduce_scatter ? 0 : rank, piece);
  }
  void copy_own(int rank, size_t piece) const {
    if (!call_.in_place) kernels::copy_piece(output(rank, piece), input(rank, piece), length(rank, piece), part_bytes_);
  }

 private:
  size_t offset(int rank, size_t piece) const {
    const size_t part = call_.kind == CallKind::broadcast ? 0 : static_cast<size_t>(rank);
    return std::min(part * part_bytes_ + piece * piece_bytes_, total_bytes_);
  }

  const Call& call_;
  size_t part_bytes_;
  size_t total_bytes_;
  size_t piece_bytes_;
  size_t count_;
};

// For data that every rank needs: its owner writes it once, to the two halves of its board in turn, and all read it.
// The root of a broadcast waits for its readers only where it needs a half back.
class PublishedCall {
 public:
  PublishedCall(Turn& turn, const Call& call);
  bool step();
  bool was_declined() const { return boards_.was_declined(); }

 private:
  bool publishes(int rank) const { return call_.kind != CallKind::broadcast || rank == call_.root; }
  std::byte* half(int owner, size_t piece) const { return boards_.of(owner) + piece % 2 * parts_.area_stride(); }

  Boards boards_;
  const Call& call_;
  BoardParts parts_;
  size_t exchanges_ = 0;
};

// For data that one rank needs. A board has an area for every peer, which passes back and forth between the two:
// whoever holds it takes the data out and puts its own in, while the lines are in its cache. So every line that changes
// cores carries data, where a queue also sends each one back empty.
class RelayedCall {
 public:
  RelayedCall(Turn& turn, const Call& call, const Decision& decision);
  bool step();
  bool was_declined() const { return boards_.was_declined(); }

 private:
  // In an all-reduce each piece goes out and comes back.
  size_t piece_of(size_t exchange) const { return is_all_reduce_ ? exchange / 2 : exchange; }
  std::byte* area(int hop, bool is_away) const;
  void swap(size_t piece, bool is_away) const;
  void reduce(size_t piece, bool is_away) const;

  Boards boards_;
  const Call& call_;
  BoardParts parts_;
  kernels::Reduce reduce_;
  bool is_all_reduce_;
  size_t all_exchanges_;
  size_t exchanges_ = 0;
};

}  // namespace tutti
