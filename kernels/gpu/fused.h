// The memory of a fused group: a group whose GPUs map each other, and run its collectives with no host in between.
//
// Each rank has an arena in device memory, which its peers map, and a status page in pinned host memory. Block b of a
// launch works with block b of every peer through channel b of the arenas, and never with its own launch's other
// blocks. A channel counts its calls on the device, so a launch holds nothing that a graph's replay would have to
// change.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <cstdint>

#include "gpu/operand.h"
#include "gpu/signals.h"

namespace tutti::kernels::gpu {

constexpr uint32_t most_fused_ranks = few_operands;
constexpr uint32_t channel_count = 32;
// What a channel can send to each peer in one shot.
constexpr uint32_t shot_bytes = 2048;
// What a channel can show its peers in one pass.
constexpr size_t staging_bytes = size_t{256} << 10;

// A call begins with a header from every rank to every other. The first words are its signature, and must agree.
enum HeaderWord : uint32_t {
  word_of_position = 0,  // The number of the group's next call through links. 0 where it is unknown.
  word_of_order = 3,  // The refusals before the call, above a mark of the host calls before it that is 0 in a replay.
  input_view,
  output_view,
  header_words
};
constexpr uint32_t signature_words = input_view;
constexpr int refusal_shift = 32;

struct Inbox {
  Line header[header_words];
  alignas(128) Line data[shot_bytes / sizeof(uint64_t)];
};

struct Channel {
  // By the call's parity and the sender. A peer's header shows that it has ended the call before, so two are enough.
  Inbox inboxes[2][most_fused_ranks];
  // The last barrier that each peer has reached, or withdrawn_mark.
  alignas(128) uint64_t barriers[most_fused_ranks];
  // The calls that have ended, above a bit that is set during one, and for good once one was abandoned.
  alignas(128) uint64_t state;
};

constexpr uint64_t withdrawn_mark = ~uint64_t{0};

// All but the staging memory starts as zeros.
struct Arena {
  Channel channels[channel_count];
  uint64_t ended_blocks;     // Of calls outside graphs.
  uint64_t reported_blocks;  // The same, once a whole call has ended and the status page says so.
  uint64_t abandoned_blocks;
  uint64_t completed_replays;
  uint64_t refusals;  // Set by the host, for replays.
  uint64_t leaving_blocks[call_slots];
  uint64_t released[most_fused_ranks];  // Set by each rank's host when its kernels will never use the arena again.
  alignas(256) uint8_t staging[channel_count][2][staging_bytes];
};

// What kernels and the host tell each other. A call that goes well only writes to it, and does not wait for that.
struct StatusPage {
  alignas(64) uint64_t aborted;  // Set by the host. Every wait then ends.

  alignas(64) uint64_t begun_calls;
  uint64_t ended_blocks;
  uint64_t gate;  // The same, for streams to wait on. The host moves it on when it aborts.
  uint64_t abandoned_blocks;
  uint64_t completed_direct_calls;
  uint64_t completed_replays;
  uint64_t overlaps;                     // Two calls ran at the same time.
  uint64_t call[signature_words];        // The one that waits, or that a peer disagrees with.
  uint64_t disagrees[most_fused_ranks];  // Publishes `call` and the peer's entry of `theirs`.
  uint64_t theirs[most_fused_ranks][signature_words];
  // Not 0 while a channel has waited for a peer for long. The value changes with any progress.
  uint64_t waits[channel_count][most_fused_ranks];
};

// The fused kernel's argument. Each sender has a segment of its input for each receiver.
struct FusedCall {
  Arena* arenas[most_fused_ranks];  // As this rank maps them.
  StatusPage* status;
  uint32_t rank;
  uint32_t size;
  uint64_t signature[signature_words];
  // Outside graphs, the arena's ended_blocks before and after this call; else 0. They order calls across streams.
  uint64_t blocks_before;
  uint64_t blocks_after;
  uint64_t direct_number;  // Among the calls outside graphs, from 1.
  uint32_t slot;           // Below call_slots.

  const uint8_t* in;
  uint8_t* out;  // Null where this rank wants no result.
  FloatOutput float_outputs[2];
  // The buffers' addresses on each peer. All 0 unless every peer maps the buffer.
  uint64_t in_views[most_fused_ranks];
  uint64_t out_views[most_fused_ranks];

  uint32_t senders;  // A bit for each rank.
  uint32_t receivers;
  size_t segment_bytes;
  size_t block_bytes;  // Each block's share of a segment: whole packs.
  size_t in_stride;    // From one receiver's segment to the next.
  size_t out_stride;   // From one sender's segment to the next, where they are not combined.
  // Not 0 in a two-shot call. The segments are then shards of this many bytes, whose results every rank collects.
  size_t sharded_bytes;
  bool is_one_shot;
  bool combines;
  bool scales;
  bool averages_integers;
  tutti_type_t type;
  tutti_op_t op;
  Scalar scalar;
};

}  // namespace tutti::kernels::gpu
