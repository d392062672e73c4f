// A native stream shows no error, so a call that fails leaves NaN in its floating-point output.
#pragma once

#include "gpu/bodies.h"

namespace tutti::kernels::gpu {

TUTTI_DEVICE_ROUTINE void fill_with_nan(void* data, size_t count, tutti_type_t type, Thread thread) {
  with_format(type, [&](auto format) {
    using Format = decltype(format);
    if constexpr (!std::is_integral_v<typename Format::Wide>) {
      using Bits = typename Format::Bits;
      TUTTI_NO_UNROLL
      for (size_t i = thread.index; i < count; i += thread.count) static_cast<Bits*>(data)[i] = Bits(Format::kNan);
    }
  });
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
