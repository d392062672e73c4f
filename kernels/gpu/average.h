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
      for (uint32_t j = 0; j < ranks; ++j) sums.add(zero.of(load_pack<T, 1>(operands[j].data, i).elements[0]));
      store_pack<T, 1>(out, i, {sums.mean(ranks)});
    }
  });
}

}  // namespace tutti::kernels::gpu
