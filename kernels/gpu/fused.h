// The memory of the fused kernel, for the even collectives of a few ranks whose GPUs all map each other.
//
// Each rank has an arena in device memory, which its peers map. Block b of a launch works with block b of every peer
// through channel b of the arenas, and never with its own launch's other blocks.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <cstdint>

#include "gpu/status.h"

namespace tutti::kernels::gpu {

constexpr uint32_t most_fused_ranks = few_operands;
// What a channel can send to each peer in one shot.
constexpr uint32_t shot_bytes = 2048;
// What a channel can show its peers in one pass.
constexpr size_t staging_bytes = size_t{256} << 10;

// A call begins with a header from every rank to every other. The first words are its stamp.
enum HeaderWord : uint32_t { input_view = Stamp::word_count, output_view, header_words };

struct Inbox {
  Line header[header_words];
  alignas(128) Line data[shot_bytes / sizeof(uint64_t)];
};

struct Channel {
  // By the call's parity and the sender. A peer's header shows that it has ended the call before, so two are enough.
  Inbox inboxes[2][most_fused_ranks];
  // The last barrier that each peer has reached, or withdrawn_mark.
  alignas(128) uint64_t barriers[most_fused_ranks];
};

constexpr uint64_t withdrawn_mark = ~uint64_t{0};

// All but the staging memory starts as zeros.
struct Arena {
  Channel channels[collective_channels];
  alignas(256) uint8_t staging[collective_channels][2][staging_bytes];
};

// The fused kernel's argument. Each sender has a segment of its input for each receiver.
struct FusedCall {
  GroupView group;
  CollectiveOrder order;
  Arena* arenas[most_fused_ranks];  // As this rank maps them.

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
