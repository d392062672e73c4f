// A native stream shows no error, so a call that fails leaves NaN in its floating-point output.
#pragma once

#include "gpu/bodies.h"
#include "gpu/signals.h"

namespace tutti::kernels::gpu {

TUTTI_DEVICE_ROUTINE void fill_with_nan(void* data, size_t count, tutti_type_t type, Thread thread) {
  with_format(type, [&](auto format) {
    using Format = decltype(format);
    if constexpr (!std::is_integral_v<typename Format::Wide>) {
      using Bits = typename Format::Bits;
      TUTTI_NO_UNROLL
      for (size_t i = thread.index; i < count; i += thread.count)
        store_pack<Bits, 1>(data, i, {Bits(Format::nan_bits)});
    }
  });
}

// For one thread of each block. The last to come sees what all have written, and so is the one to fill. `count` is 0
// between launches.
TUTTI_DEVICE bool is_last_to_leave(uint64_t& count, uint32_t blocks) {
  if (blocks == 1) return true;
  fence_within_gpu();
  if (uint32_t(add_to_word(count, 1)) % blocks != blocks - 1) return false;
  add_to_word(count, 0 - uint64_t{blocks});
  fence_within_gpu();
  return true;
}

// For all the threads of one block.
template <class Block>
TUTTI_DEVICE void fill_with_nan(const Block& block, const FloatOutput* outputs, uint32_t count) {
  TUTTI_NO_UNROLL
  for (uint32_t i = 0; i < count && outputs[i].count != 0; ++i) {
    const FloatOutput& output = outputs[i];
    fill_with_nan(block.reach(output.data, output.count * element_bytes(output.type)), output.count, output.type,
                  {block.lane(), block.lanes()});
  }
}

}  // namespace tutti::kernels::gpu
