// A plan or a batch as the kernel walks it, and the arguments of those two kernels.
//
// A program is rounds, each of flows and of local steps. A flow is the round's messages on one queue, in their order.
// All the flows of a round progress together, and a round starts when the one before has ended.
#pragma once

#include <tutti/tutti.h>

#include "gpu/queues.h"
#include "gpu/windows.h"

namespace tutti::kernels::gpu {

constexpr uint32_t no_index = ~uint32_t{0};

struct Round {
  uint32_t first_flow;
  uint32_t flow_count;
  uint32_t first_local;  // Among the steps.
  uint32_t end_local;
};

struct Flow {
  Route route;
  uint32_t first_step;
  uint32_t end_step;
  // In a batch: its turn among the direct calls in this direction to the peer, from 1, or 0 in a graph; and all the
  // batch's messages and flows that go that way.
  uint64_t ticket;
  uint32_t message_count;
  uint8_t flow_count;
  uint8_t channel;
  bool is_send;
  bool is_in_network : 1;
  bool uses_buffers_in_place : 1;  // The plugin can, where they are registered.
};

// How far a flow has come.
struct Cursor {
  enum class Phase : uint8_t { at_turnstile, ready, awaits_slot, awaits_send, awaits_data, disagrees, done };

  uint32_t step;
  uint32_t piece;
  uint32_t slice;
  Phase phase;
  bool is_shown;  // Its wait is on the status page.
};

// So many of a block's lanes share out the flows of a round.
constexpr uint32_t tending_lanes = 32;
// A wider round keeps its cursors in the memory that its launch brings.
constexpr uint32_t most_shared_cursors = 512;

// The tables lie one after another, starting with the rounds.
struct Program {
  const uint8_t* data;
  uint32_t bytes;  // A multiple of 16.
  uint32_t flows_offset;
  uint32_t steps_offset;
  uint32_t extras_offset;  // A plan's operands, or a batch's floating-point outputs.
  uint32_t round_count;    // For each block of a batch, which has its own.
  uint32_t widest_round;
  Cursor* cursors;  // widest_round for each block, where that is above most_shared_cursors.
};

// ---- Plans ----

// As in plan/plan.h.
enum class Buffer : uint32_t { input, output, scratch, wire };
enum class Action : uint8_t { send, recv, recv_reduce, copy, reduce, network_reduce };

struct Chunk {
  Buffer buffer : 7;
  uint32_t is_raw : 1;  // It holds the rank's own input, which PreMulSum scales as it is read.
  uint32_t index : 24;
};

struct PlanOperand {
  Chunk chunk;
  uint32_t terms;
};

struct PlanStep {
  Action action;
  bool is_empty;           // It only carries the signature.
  uint16_t wire_operands;  // Of a reduce.
  Chunk from;
  Chunk to;
  uint32_t run;
  uint32_t logical;
  union {
    uint32_t from_terms;
    uint32_t first_operand;
  };
  union {
    uint32_t peer_terms;
    uint32_t operand_count;
    uint32_t network_order;  // Among the plan's steps in the network.
  };
  // A recv_reduce whose result only goes on, as the first message of this flow of the next round. It is written
  // straight to that peer if there is room, and the flow of this round to the same peer, if any, has ended.
  uint32_t next_flow;
  union {
    uint32_t flow_before;
    uint32_t raw_operand;  // Of a reduce.
  };
};

// Where a rank's block lies in a buffer, in elements.
struct Extent {
  size_t offset;
  size_t count;
};

// Each block's own, in device memory.
struct Workbench {
  static constexpr size_t scaled_bytes = 64 << 10;
  uint8_t scaled[scaled_bytes];
  Operand operands[max_operands];
};

struct PlanCall {
  GroupView group;
  CollectiveOrder order;
  QueueView queues;
  Program program;
  Windows windows;
  uint32_t network_steps;

  const uint8_t* in;
  uint8_t* out;
  uint64_t in_registration;  // As in ProxyRequest.
  uint64_t out_registration;
  size_t count;
  const Extent* in_extents;  // Uneven calls only, for a buffer with a block for each rank.
  const Extent* out_extents;
  const FloatOutput* outputs;  // Null where `few_outputs` are all.
  uint32_t output_count;
  FloatOutput few_outputs[2];

  Workbench* workbenches;
  uint8_t* scratch;
  size_t scratch_stride;    // From one block's to the next.
  uint32_t scratch_chunks;  // The wire chunks follow them.
  tutti_wire_t wire;

  bool cuts_buffers;
  bool has_private_counts;
  bool scales;
  bool averages_integers;
  tutti_type_t type;
  tutti_op_t op;
  Scalar scalar;
};

// ---- Batches ----

// One channel's part of a send or receive, or a copy within the rank.
struct BatchStep {
  const uint8_t* from;
  uint8_t* to;
  size_t bytes;
  uint64_t registration;
  uint64_t count_word;  // The last two words of the message's stamp.
  uint64_t detail_word;
};

// A batch's own, in pinned memory.
struct alignas(64) Receipt {
  uint64_t leaving_blocks;
  uint64_t has_ended;
};

struct BatchCall {
  // A send and a receive fit, so that they need not wait for host memory.
  static constexpr size_t inline_bytes = 256;

  GroupView group;
  QueueView queues;
  Program program;  // Without data where it is inline.
  uint32_t output_count;
  bool is_replay;
  Receipt* receipt;
  CallCount count;
  alignas(16) uint8_t inline_program[inline_bytes];
};

}  // namespace tutti::kernels::gpu
