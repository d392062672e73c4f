// How each element type is stored, and how it converts to and from the type that arithmetic is done in. One source
// for host, CUDA and HIP code, so that all three give the same bits.
//
// A format has `Bits` (as stored), `Wide` (as computed), `widen`, which is exact, and `narrow`, which rounds to
// nearest even and makes every NaN the format's canonical one.
#pragma once

#include <tutti/tutti.h>

#include <cstdint>
#include <cstring>

#if defined(__HIPCC__)
#include <hip/hip_runtime.h>
#endif

#if defined(__CUDACC__) || defined(__HIPCC__)
// Always inlined: a call would move what its lambdas capture from registers to the stack.
#define TUTTI_HOST_DEVICE __host__ __device__ inline __attribute__((always_inline))
#define TUTTI_DEVICE __device__ inline __attribute__((always_inline))
// Compiled once for all kernels.
#define TUTTI_DEVICE_ROUTINE __device__ inline __attribute__((noinline))
#define TUTTI_UNROLL _Pragma("unroll")
#define TUTTI_NO_UNROLL _Pragma("unroll 1")
#else
#define TUTTI_HOST_DEVICE inline
#define TUTTI_DEVICE inline
#define TUTTI_DEVICE_ROUTINE inline
#define TUTTI_UNROLL
#define TUTTI_NO_UNROLL
#endif

namespace tutti::kernels {

// std::bit_cast is a host function to the GPU compilers.
template <class To, class From>
TUTTI_HOST_DEVICE To reinterpret(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
struct Integer {
  using Bits = T;
  using Wide = T;
  static TUTTI_HOST_DEVICE T widen(T bits) { return bits; }
  static TUTTI_HOST_DEVICE T narrow(T value) { return value; }
};

template <class T, class Unsigned, Unsigned canonical_nan>
struct NativeFloat {
  using Bits = Unsigned;
  using Wide = T;
  static constexpr Bits nan_bits = canonical_nan;
  static TUTTI_HOST_DEVICE T widen(Bits bits) { return reinterpret<T>(bits); }
  // NOLINTNEXTLINE(misc-redundant-expression): the one test for NaN that host and device share
  static TUTTI_HOST_DEVICE Bits narrow(T value) { return value != value ? canonical_nan : reinterpret<Bits>(value); }
};

using Float32 = NativeFloat<float, uint32_t, 0x7fc00000>;
using Float64 = NativeFloat<double, uint64_t, 0x7ff8000000000000>;

constexpr uint32_t float32_infinity = 0x7f800000;
constexpr uint32_t float32_magnitude = 0x7fffffff;

// value / 2^shift, to nearest even.
template <int shift>
TUTTI_HOST_DEVICE uint32_t round_off(uint32_t value) {
  return (value + ((1u << (shift - 1)) - 1) + ((value >> shift) & 1)) >> shift;
}

struct Bfloat16 {
  using Bits = uint16_t;
  using Wide = float;
  static constexpr Bits nan_bits = Float32::nan_bits >> 16;
  static TUTTI_HOST_DEVICE float widen(Bits bits) { return reinterpret<float>(uint32_t{bits} << 16); }
  static TUTTI_HOST_DEVICE Bits narrow(float value) { return static_cast<Bits>(round_off<16>(Float32::narrow(value))); }
};

// A float with fewer exponent bits than float32. The last four parameters are codes without their sign: the largest
// finite value, and what finite overflow, infinity and NaN become.
template <class Unsigned, int mantissa_bits, uint32_t largest, uint32_t overflow, uint32_t infinity, uint32_t nan>
struct SmallFloat {
  using Bits = Unsigned;
  using Wide = float;
  static constexpr uint32_t largest_bits = largest, overflow_bits = overflow, infinity_bits = infinity, nan_bits = nan;
  static constexpr int sign_bit = 8 * sizeof(Bits) - 1;
  static constexpr uint32_t magnitude_mask = (1u << sign_bit) - 1;
  static constexpr uint32_t first_normal = 1u << mantissa_bits;
  static constexpr int dropped_bits = 23 - mantissa_bits;
  static constexpr uint32_t exponent_bias = (1u << (sign_bit - mantissa_bits - 1)) - 1;
  // These three are float32 bits.
  static constexpr uint32_t rebias = (127 - exponent_bias) << 23;
  static constexpr uint32_t smallest_normal = rebias + (1u << 23);
  // The power of two whose last mantissa bit is worth one subnormal step. Adding it rounds a small value to a whole
  // number of steps, and leaves that number in the low bits.
  static constexpr uint32_t subnormal_anchor = smallest_normal + (uint32_t{dropped_bits} << 23);

  static TUTTI_HOST_DEVICE float widen(Bits bits) {
    const uint32_t code = bits & magnitude_mask;
    uint32_t wide = (code << dropped_bits) + rebias;
    if (code < first_normal) {
      wide = reinterpret<uint32_t>(reinterpret<float>(subnormal_anchor + code) - reinterpret<float>(subnormal_anchor));
    } else if (code > largest) {
      wide = code == infinity ? float32_infinity : Float32::nan_bits;
    }
    return reinterpret<float>(wide | (uint32_t{bits} >> sign_bit << 31));
  }

  static TUTTI_HOST_DEVICE Bits narrow(float value) {
    const uint32_t wide = reinterpret<uint32_t>(value);
    const uint32_t magnitude = wide & float32_magnitude;
    if (magnitude > float32_infinity) return nan;
    uint32_t code = round_off<dropped_bits>(magnitude - rebias);
    if (magnitude < smallest_normal) {
      const float anchored = reinterpret<float>(magnitude) + reinterpret<float>(subnormal_anchor);
      code = reinterpret<uint32_t>(anchored) - subnormal_anchor;
    } else if (code > largest) {
      code = magnitude == float32_infinity ? infinity : overflow;
    }
    return static_cast<Bits>(code | (wide >> 31 << sign_bit));
  }
};

using Float16 = SmallFloat<uint16_t, 10, 0x7bff, 0x7c00, 0x7c00, 0x7e00>;
// Both float8 formats saturate on finite overflow. E4M3 is the "fn" form, which has no infinity.
using Float8E4M3 = SmallFloat<uint8_t, 3, 0x7e, 0x7e, 0x7e, 0x7f>;
using Float8E5M2 = SmallFloat<uint8_t, 2, 0x7b, 0x7b, 0x7c, 0x7e>;

// Calls `visit` with the type's format. Does nothing for long double, which is for the host alone, or an unknown type.
template <class Visitor>
TUTTI_HOST_DEVICE void with_format(tutti_type_t type, Visitor visit) {
  // clang-format off
  switch (type) {
    case TUTTI_INT8: return visit(Integer<int8_t>{});
    case TUTTI_UINT8: return visit(Integer<uint8_t>{});
    case TUTTI_INT16: return visit(Integer<int16_t>{});
    case TUTTI_UINT16: return visit(Integer<uint16_t>{});
    case TUTTI_INT32: return visit(Integer<int32_t>{});
    case TUTTI_UINT32: return visit(Integer<uint32_t>{});
    case TUTTI_INT64: return visit(Integer<int64_t>{});
    case TUTTI_UINT64: return visit(Integer<uint64_t>{});
    case TUTTI_FLOAT16: return visit(Float16{});
    case TUTTI_BFLOAT16: return visit(Bfloat16{});
    case TUTTI_FLOAT32: return visit(Float32{});
    case TUTTI_FLOAT64: return visit(Float64{});
    case TUTTI_FLOAT8_E4M3: return visit(Float8E4M3{});
    case TUTTI_FLOAT8_E5M2: return visit(Float8E5M2{});
    default: return;
  }
  // clang-format on
}

}  // namespace tutti::kernels
