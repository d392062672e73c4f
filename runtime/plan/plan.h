// An algorithm as data: which chunk goes where, in rounds. Plans know nothing of bytes, links or devices.
//
// Chunks. all_reduce, reduce, broadcast and the scans cut both buffers into Plan::chunk_count chunks of equal length;
// the last ones may be short or empty. In the other collectives a chunk is one rank's block: a buffer holds either a
// block for each rank or a single block, which has index 0. A barrier's steps move no chunks. Scratch chunks have full
// length.
//
// Rounds. The steps of a round progress together and in any order, and a round starts when the one before has ended.
// So no step may write a chunk that another step of its round reads or writes; a step's own `to` may be one of its own
// operands. Messages between two ranks match in step order. A send may not finish before it is received.
//
// Compression. The wire buffer is further scratch, whose chunks are in the call's wire format. They travel as they
// are, one in a message. Only a `reduce` step converts: it folds left in float32, and has its wire operands last.
//
// Passes. To bound scratch memory the engine may run a plan several times, on successive windows of the data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tutti::plan {

enum class Collective : uint8_t {
  all_reduce,
  reduce,
  broadcast,
  all_gather,
  reduce_scatter,
  all_to_all,
  gather,
  scatter,
  barrier,
  scan,
  exclusive_scan,
};
inline constexpr size_t collective_count = static_cast<size_t>(Collective::exclusive_scan) + 1;

enum class Buffer : uint8_t { input, output, scratch, wire };
inline constexpr size_t buffer_count = static_cast<size_t>(Buffer::wire) + 1;

// The first of a run of consecutive chunks.
struct Chunk {
  Buffer buffer = Buffer::input;
  uint32_t index : 24 = 0;
  bool operator==(const Chunk&) const = default;
};

struct Operand {
  Chunk chunk;
  uint32_t terms = 1;  // How many ranks' contributions it holds.
};

enum class Action : uint8_t {
  send,         // `from` goes to `peer`.
  recv,         // `to` comes from `peer`.
  recv_reduce,  // to = from op (what `peer` sends).
  copy,         // to = from.
  reduce,       // to = Plan::operands[first_operand...] along the kernels' fixed tree; a user operator folds left.
  // to = the reduction of `from` over one leader of each host, made by the network. `peer` is the next leader, round
  // the hosts. The leaders' steps match in order.
  network_reduce,
};

// Packed, since an exchange with every rank of a large group takes two steps for each.
struct Step {
  Action action = Action::copy;
  int peer : 24 = -1;
  Chunk from;
  Chunk to;
  uint32_t run = 1;  // Chunks moved, as one message.
  // Which of the collective's chunks the run starts with, wherever it is stored. It gives the length where lengths
  // differ: always where buffers are cut, and in uneven all_gather and reduce_scatter.
  uint32_t logical = 0;
  union {
    uint32_t from_terms = 1;  // recv_reduce and network_reduce: the contributions in `from`.
    uint32_t first_operand;   // reduce.
  };
  union {
    uint32_t peer_terms = 1;  // recv_reduce: the contributions in the message.
    uint32_t operand_count;   // reduce.
  };

  // Whether it sends, receives or makes a chunk in the wire format.
  bool gives_wire() const { return (action == Action::send ? from : to).buffer == Buffer::wire; }
};

// One rank's part in a collective.
struct Plan {
  std::vector<Step> steps;
  std::vector<uint32_t> round_ends;  // Round r is steps[round_ends[r - 1], round_ends[r]).
  std::vector<Operand> operands;
  uint32_t chunk_count = 1;     // The same on every rank.
  uint32_t scratch_chunks = 0;  // What this rank uses.
  uint32_t wire_chunks = 0;

  // Of a reduce step.
  uint32_t wire_operands(const Step& step) const {
    uint32_t count = 0;
    for (uint32_t i = 0; wire_chunks != 0 && i < step.operand_count; ++i)
      count += operands[step.first_operand + i].chunk.buffer == Buffer::wire ? 1 : 0;
    return count;
  }

  size_t table_bytes() const {
    return steps.capacity() * sizeof(Step) + round_ends.capacity() * sizeof(uint32_t) +
           operands.capacity() * sizeof(Operand);
  }
};

}  // namespace tutti::plan
