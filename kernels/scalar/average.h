// The exact average of integers. Each value becomes one or two limbs, whose sums over all ranks cannot overflow, so any
// plan can add them up. One source for host, CUDA and HIP code.
#pragma once

#include "scalar/rules.h"

namespace tutti::kernels {

// A value of type T in limbs of type Limb. A 64-bit value has its high half in the second.
template <class T, class Limb>
struct Limbs {
  using Value = T;
  static constexpr int limb_count = sizeof(T) == 8 ? 2 : 1;
  static constexpr tutti_type_t limb_type = sizeof(Limb) == 8 ? TUTTI_INT64 : TUTTI_INT32;

  static TUTTI_HOST_DEVICE Limbs of(T value) {
    if constexpr (limb_count == 1) {
      return {{Limb(value)}};
    } else {
      return {{Limb(value & 0xffffffff), Limb(value >> 32)}};
    }
  }

  TUTTI_HOST_DEVICE void add(const Limbs& other) {
    for (int i = 0; i < limb_count; ++i) sums[i] += other.sums[i];
  }

  // Rounded toward zero.
  TUTTI_HOST_DEVICE T mean(uint32_t ranks) const {
    if constexpr (limb_count == 1) {
      return T(integer_mean(sums[0], ranks));
    } else {
      // A long division that rounds down.
      Limb high = sums[1] / ranks;
      if (high * ranks > sums[1]) --high;
      const uint64_t low = (uint64_t(sums[1] - high * ranks) << 32) + uint64_t(sums[0]);
      const uint64_t floor = (uint64_t(high) << 32) + low / ranks;
      return T(std::is_signed_v<T> && int64_t(floor) < 0 && low % ranks != 0 ? floor + 1 : floor);
    }
  }

  Limb sums[limb_count];
};

// Calls `visit` with the Limbs of an integer type, for fewer than 2^31 ranks.
template <class Visitor>
TUTTI_HOST_DEVICE void with_limbs(tutti_type_t type, uint32_t ranks, Visitor visit) {
  with_format(type, [&](auto format) {
    using T = typename decltype(format)::Wide;
    if constexpr (std::is_integral_v<T>) {
      if constexpr (sizeof(T) <= 2) {
        if (ranks <= 1U << 15) return visit(Limbs<T, int32_t>{});
      }
      visit(Limbs<T, int64_t>{});
    }
  });
}

}  // namespace tutti::kernels
