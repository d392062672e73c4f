// Widens and narrows whole packs, with the GPU's own instructions for float16 and bfloat16. The bits are those of
// scalar/formats.h.
#pragma once

#include <type_traits>

#include "gpu/packs.h"
#include "scalar/rules.h"

namespace tutti::kernels::gpu {

template <class Format>
TUTTI_DEVICE typename Format::Wide widen(typename Format::Bits bits) {
  if constexpr (std::is_same_v<Format, Float16>) {
#if defined(__CUDA_ARCH__)
    float value = 0;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#elif defined(__HIP_DEVICE_COMPILE__)
    return static_cast<float>(reinterpret<_Float16>(bits));
#else
    return Format::widen(bits);
#endif
  } else {
    return Format::widen(bits);
  }
}

// The instructions round to nearest even, but have NaNs of their own.
template <class Format>
TUTTI_DEVICE void narrow_pair(float low, float high, uint16_t* out) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint32_t both = 0;
  if constexpr (std::is_same_v<Format, Float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  }
  out[0] = low != low ? Format::nan_bits : static_cast<uint16_t>(both);
  out[1] = high != high ? Format::nan_bits : static_cast<uint16_t>(both >> 16);
#elif defined(__HIP_DEVICE_COMPILE__)
  if constexpr (std::is_same_v<Format, Float16>) {
    out[0] = low != low ? Format::nan_bits : reinterpret<uint16_t>(static_cast<_Float16>(low));
    out[1] = high != high ? Format::nan_bits : reinterpret<uint16_t>(static_cast<_Float16>(high));
  } else {
    out[0] = Format::narrow(low);
    out[1] = Format::narrow(high);
  }
#else
  out[0] = Format::narrow(low);
  out[1] = Format::narrow(high);
#endif
}

template <class Format, int width>
TUTTI_DEVICE Partial<typename Format::Wide, width> widen_pack(Pack<typename Format::Bits, width> pack, uint32_t terms) {
  Partial<typename Format::Wide, width> partial;
  TUTTI_UNROLL
  for (int i = 0; i < width; ++i) partial.values[i] = widen<Format>(pack.elements[i]);
  partial.terms = terms;
  return partial;
}

template <class Format, int width>
TUTTI_DEVICE Pack<typename Format::Bits, width> narrow_pack(const Partial<typename Format::Wide, width>& partial) {
  Pack<typename Format::Bits, width> pack;
  if constexpr (width > 1 && (std::is_same_v<Format, Float16> || std::is_same_v<Format, Bfloat16>)) {
    TUTTI_UNROLL
    for (int i = 0; i < width; i += 2) narrow_pair<Format>(partial.values[i], partial.values[i + 1], pack.elements + i);
  } else {
    TUTTI_UNROLL
    for (int i = 0; i < width; ++i) pack.elements[i] = Format::narrow(partial.values[i]);
  }
  return pack;
}

}  // namespace tutti::kernels::gpu
