// A collective call whose arguments have been checked. It holds everything by value, so it can wait on a stream.
#pragma once

#include <algorithm>

#include "call/reduction.h"
#include "call/sequencer.h"
#include "call/signature.h"
#include "support/pool_allocator.h"

namespace tutti {

// Where a rank's block lies in a buffer, in elements.
struct Block {
  size_t offset = 0;
  size_t count = 0;
};

using Blocks = PooledVector<Block>;

struct Call {
  CallKind kind = CallKind::barrier;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  // As passed. In uneven calls, that of the buffer with a single block.
  size_t count = 0;
  tutti_type_t type = TUTTI_UINT8;
  Reduction reduction;
  int root = 0;
  bool in_place = false;
  uint8_t label = 0;  // Of the type.
  // Uneven calls only, for a buffer with a block for each rank.
  Blocks in_blocks;
  Blocks out_blocks;

  bool is_uneven() const { return has(kind, CallTraits::shared_counts | CallTraits::private_counts); }
  bool has_private_counts() const { return has(kind, CallTraits::private_counts); }
  bool is_elementwise() const { return has(kind, CallTraits::elementwise); }
  bool reduces() const { return has(kind, CallTraits::reduces); }

  // No kernel combines these in pairs. See engine/host/integer_average.h.
  bool averages_integers() const { return reduction.op == TUTTI_AVG && is_integer(type); }
  // What a reduction never cuts.
  size_t item_bytes() const { return type_bytes(type) * reduction.item_elements; }

  plan::Collective collective() const { return collective_of(kind); }

  // The count, or that of the longest block that this rank knows of.
  size_t longest_count() const {
    size_t longest = count;
    for (const Block& block : in_blocks) longest = std::max(longest, block.count);
    for (const Block& block : out_blocks) longest = std::max(longest, block.count);
    return longest;
  }
  // Of all blocks of the buffer that has more.
  size_t total_count() const {
    size_t in_count = 0, out_count = 0;
    for (const Block& block : in_blocks) in_count += block.count;
    for (const Block& block : out_blocks) out_count += block.count;
    return std::max(in_count, out_count);
  }
};

// Where all ranks know all counts, the signature has their total and a digest.
std::pair<uint64_t, uint32_t> total_and_digest_of_counts(const Call& call);

// Where counts are private, each message gets its own count.
inline Signature signature_of(const Call& call, const Ticket& ticket) {
  // All fields come first: changing one afterwards keeps the whole in memory, where reading it back stalls.
  auto [count, detail] = has(call.kind, CallTraits::shared_counts)
                             ? total_and_digest_of_counts(call)
                             : std::pair<uint64_t, uint32_t>(call.count, call.root);
  if (call.reduction.is_users()) [[unlikely]]
    detail ^= static_cast<uint32_t>(call.reduction.item_elements % 251) << Signature::root_bits;
  return {ticket.sequence(),
          count,
          detail,
          call.kind,
          Signature::packed(TUTTI_LABELED(call.type, call.label)),
          static_cast<uint8_t>(call.reduction.op),
          0,
          static_cast<uint8_t>(ticket.refusals % 128)};
}

}  // namespace tutti
