// A collective call whose arguments have been checked. It holds everything by value, so it can wait on a stream.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "call/sequencer.h"
#include "call/signature.h"
#include "plan/plan.h"
#include "support/types.h"

namespace tutti {

// Where a rank's block lies in a buffer, in elements.
struct Block {
  size_t offset = 0;
  size_t count = 0;
};

struct Call {
  CallKind kind = CallKind::barrier;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  // As passed. In uneven calls, that of the buffer with a single block.
  size_t count = 0;
  tutti_type_t type = TUTTI_UINT8;
  tutti_op_t op = TUTTI_SUM;  // A built-in one, or one of support/types.h.
  int root = 0;
  bool in_place = false;
  bool is_split = false;                            // The all-gather of a split.
  std::array<std::byte, max_element_bytes> scalar;  // Of premul_sum. Clearing it makes GCC use `rep stos`: 13 ns.
  const void* scalar_at = nullptr;                  // Where it is read when the call runs, if not null.
  // Uneven calls only, for a buffer with a block for each rank.
  std::vector<Block> in_blocks;
  std::vector<Block> out_blocks;

  bool is_uneven() const { return has(kind, CallTraits::shared_counts | CallTraits::private_counts); }
  bool has_private_counts() const { return has(kind, CallTraits::private_counts); }
  bool is_elementwise() const { return has(kind, CallTraits::elementwise); }
  bool reduces() const { return has(kind, CallTraits::reduces); }

  // No kernel combines these in pairs. See engine/integer_average.h.
  bool averages_integers() const { return op == TUTTI_AVG && is_integer(type); }
  // The kernels' operator, which combines the ranks' inputs once a premul_sum has scaled them.
  tutti_op_t combining_op() const {
    return op < TUTTI_OP_COUNT ? op : op == TUTTI_WRAPPING_AVG ? TUTTI_AVG : TUTTI_SUM;
  }

  plan::Collective collective() const { return collective_of(kind); }

  // The count, or that of the longest block that this rank knows of.
  size_t longest_count() const {
    size_t longest = count;
    for (const Block& block : in_blocks) longest = std::max(longest, block.count);
    for (const Block& block : out_blocks) longest = std::max(longest, block.count);
    return longest;
  }
};

// Where all ranks know all counts, the signature has their total and a digest.
void sign_counts(const Call& call, Signature& signature);

// Where counts are private, each message gets its own count.
inline Signature signature_of(const Call& call, const Ticket& ticket) {
  Signature signature{ticket.sequence(),
                      call.count,
                      static_cast<uint32_t>(call.root),
                      call.is_split ? CallKind::split : call.kind,
                      static_cast<uint8_t>(call.type),
                      static_cast<uint8_t>(call.op),
                      0,
                      static_cast<uint8_t>(ticket.refusals % 128)};
  if (call.is_uneven() && !call.has_private_counts()) sign_counts(call, signature);
  return signature;
}

}  // namespace tutti
