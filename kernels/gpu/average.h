// The exact integer average on a GPU, under the rules of gpu/bodies.h. See scalar/average.h.
#pragma once

#include "gpu/bodies.h"
#include "scalar/average.h"

namespace tutti::kernels::gpu {

// Where all ranks' operands are at hand.
TUTTI_DEVICE_ROUTINE void average(tutti_type_t type, void* out, const Operand* operands, uint32_t ranks, size_t count,
                                  Thread thread) {
  with_limbs(type, ranks, [&](auto zero) {
    using T = typename decltype(zero)::Value;
    TUTTI_NO_UNROLL
    for (size_t i = thread.index; i < count; i += thread.count) {
      auto sums = zero;
      TUTTI_NO_UNROLL
      for (uint32_t j = 0; j < ranks; ++j) sums.add(zero.of(static_cast<const T*>(operands[j].data)[i]));
      static_cast<T*>(out)[i] = sums.mean(ranks);
    }
  });
}

// As split_into_limbs and divide_limbs in cpu/average.h.
TUTTI_DEVICE_ROUTINE void convert_limbs(bool divides, tutti_type_t type, uint32_t ranks, void* out, const void* in,
                                        size_t count, Thread thread) {
  with_limbs(type, ranks, [&](auto zero) {
    using L = decltype(zero);
    using T = typename L::Value;
    TUTTI_NO_UNROLL
    for (size_t i = thread.index; i < count; i += thread.count) {
      if (divides) {
        static_cast<T*>(out)[i] = static_cast<const L*>(in)[i].mean(ranks);
      } else {
        static_cast<L*>(out)[i] = L::of(static_cast<const T*>(in)[i]);
      }
    }
  });
}

}  // namespace tutti::kernels::gpu
