// Runs an exact integer average as sums of limbs, which cannot overflow. See scalar/average.h.
#pragma once

#include <algorithm>

#include "call/call.h"
#include "cpu/average.h"
#include "plan/planner.h"

namespace tutti {

// The limbs of one window of the data. An elementwise call sums them in place. A reduce-scatter has the window of each
// rank's block, and its own result after those.
class LimbWindow {
 public:
  // `memory` has plan::scratch_limit_bytes.
  LimbWindow(const Call& call, size_t ranks, size_t own_rank, std::byte* memory)
      : call_(call),
        own_rank_(own_rank),
        blocks_(call.is_elementwise() ? 1 : ranks),
        limbs_(kernels::limbs_for(call.type, static_cast<uint32_t>(ranks))),
        limb_bytes_(limbs_.count * type_bytes(limbs_.type)),
        most_elements_(plan::scratch_limit_bytes / limb_bytes_ / (call.is_elementwise() ? 1 : ranks + 1)),
        sum_{.kind = call.kind, .in = memory, .type = limbs_.type, .reduction = {.op = limb_sum}, .root = call.root},
        memory_(memory) {
    if (most_elements_ == 0) fail(TUTTI_ERROR_ARGUMENT, "an integer average cannot be scattered to {} ranks.", ranks);
    sum_.in_blocks.resize(call.in_blocks.size());
  }

  // Has split(limbs, in, count) do as split_into_limbs, and gives the call that sums the limbs.
  template <typename Split>
  const Call& begin(Split split) {
    size_t packed = 0;
    for (size_t index = 0; index < blocks_; ++index) {
      const Block block = input_block(index);
      if (block.count != 0)
        split(memory_ + packed * limb_bytes_, call_.in + block.offset * type_bytes(call_.type), block.count);
      if (call_.is_uneven()) sum_.in_blocks[index] = {packed * limbs_.count, block.count * limbs_.count};
      packed += block.count;
    }
    const bool has_result = call_.kind != CallKind::reduce || static_cast<size_t>(call_.root) == own_rank_;
    sum_.count = input_block(call_.is_elementwise() ? 0 : own_rank_).count * limbs_.count;
    sum_.in_place = call_.is_elementwise() && has_result;
    sum_.out = !has_result ? nullptr : sum_.in_place ? memory_ : memory_ + packed * limb_bytes_;
    return sum_;
  }

  // After the sum. Has divide(out, sums, count) do as divide_limbs, and moves to the next window; false after the last.
  template <typename Divide>
  bool end(Divide divide) {
    if (sum_.out != nullptr && sum_.count != 0)
      divide(call_.out + begin_ * type_bytes(call_.type), sum_.out, sum_.count / limbs_.count);
    return (begin_ += most_elements_) < call_.longest_count();
  }

 private:
  // The part of a block of the input that lies in the window.
  Block input_block(size_t index) const {
    const Block whole = call_.is_uneven() ? call_.in_blocks[index] : Block{index * call_.count, call_.count};
    return {whole.offset + begin_, std::min(most_elements_, whole.count - std::min(whole.count, begin_))};
  }

  const Call& call_;
  size_t own_rank_;
  size_t blocks_;
  kernels::LimbFormat limbs_;
  size_t limb_bytes_;  // Of one element.
  size_t most_elements_;
  Call sum_;
  std::byte* memory_;
  size_t begin_ = 0;
};

}  // namespace tutti
