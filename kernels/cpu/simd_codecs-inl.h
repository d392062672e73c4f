// The conversions of scalar/compression.h on SIMD vectors. Compiled once for each Highway target.
//
// `BlockCodec<Format>` encodes WireInt8::block_elements of float32, or decodes as many, at any alignment.
#if defined(TUTTI_SIMD_CODECS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_SIMD_CODECS_INL_H
#undef TUTTI_SIMD_CODECS_INL_H
#else
#define TUTTI_SIMD_CODECS_INL_H
#endif

#include <hwy/highway.h>

#include "cpu/simd_formats-inl.h"
#include "scalar/compression.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::kernels::HWY_NAMESPACE {

constexpr size_t float_lanes = vector_bytes / sizeof(float);

HWY_INLINE Vector<float> load_floats(const uint8_t* data, size_t index) {
  return load_lanes(Tag<float>(), data + index * sizeof(float));
}
HWY_INLINE Words magnitude_of(Vector<float> value) { return hn::And(as<int32_t>(value), words(float32_magnitude)); }

// Unlike bfloat16's Codec, it keeps the lanes in order.
template <class Format>
requires(std::is_base_of_v<Bfloat16, Format>) struct VectorCodec<Format> {
  using Stored = hn::Rebind<uint16_t, Tag<float>>;

  static HWY_INLINE Vector<float> load(const uint8_t* from) {
    return as<float>(hn::ShiftLeft<16>(hn::PromoteTo(Tag<int32_t>(), load_lanes(Stored(), from))));
  }
  static HWY_INLINE void store(Vector<float> value, uint8_t* to) {
    const Words bits = as<int32_t>(canonical<Float32>(value));
    Words rounded = add_rounding<16>(bits);
    if constexpr (std::is_same_v<Format, WireBfloat16>)
      rounded = hn::IfThenElse(hn::Gt(magnitude_of(value), words(Format::largest)), bits, rounded);
    store_lanes(hn::DemoteTo(Stored(), shift_in_zeros<16>(rounded)), to);
  }
};

template <class Format>
struct BlockCodec {
  static HWY_INLINE void encode(uint8_t* to, const uint8_t* from) {
    for (size_t i = 0; i < WireInt8::block_elements; i += float_lanes)
      VectorCodec<Format>::store(load_floats(from, i), to + i * sizeof(uint16_t));
  }
  static HWY_INLINE void decode(uint8_t* to, const uint8_t* from) {
    for (size_t i = 0; i < WireInt8::block_elements; i += float_lanes)
      store_lanes(VectorCodec<Format>::load(from + i * sizeof(uint16_t)), to + i * sizeof(float));
  }
};

template <>
struct BlockCodec<WireInt8> : WireInt8 {
  using Stored = hn::Rebind<int8_t, Tag<float>>;

  static HWY_INLINE Vector<float> floats(float value) { return hn::Set(Tag<float>(), value); }

  static HWY_INLINE void encode(uint8_t* to, const uint8_t* from) {
    const Words infinity = words(float32_infinity);
    Words largest = words(0);
    for (size_t i = 0; i < block_elements; i += float_lanes) {
      const Words magnitude = magnitude_of(load_floats(from, i));
      largest = hn::Max(largest, hn::IfThenElseZero(hn::Lt(magnitude, infinity), magnitude));
    }
    const auto scale = static_cast<uint32_t>(hn::GetLane(hn::MaxOfLanes(Tag<int32_t>(), largest)));
    std::memcpy(to, &scale, sizeof scale);
    for (size_t i = 0; i < block_elements; i += float_lanes) {
      const Vector<float> value = load_floats(from, i);
      const Vector<float> steps = hn::Mul(hn::Div(value, floats(divisor(scale))), floats(largest_code));
      // Only an infinity lies beyond the largest code.
      const Vector<float> clamped = hn::Min(hn::Max(steps, floats(-infinity_code)), floats(infinity_code));
      const Words code = hn::Sub(as<int32_t>(hn::Add(clamped, floats(anchor))), as<int32_t>(floats(anchor)));
      const Words marked = hn::IfThenElse(hn::Gt(magnitude_of(value), infinity), words(nan_code), code);
      store_lanes(hn::DemoteTo(Stored(), marked), to + scale_bytes + i);
    }
  }

  static HWY_INLINE void decode(uint8_t* to, const uint8_t* from) {
    float scale = 0;
    std::memcpy(&scale, from, sizeof scale);
    for (size_t i = 0; i < block_elements; i += float_lanes) {
      const Words code = hn::PromoteTo(Tag<int32_t>(), load_lanes(Stored(), from + scale_bytes + i));
      Words value = as<int32_t>(hn::Mul(hn::Mul(hn::ConvertTo(Tag<float>(), code), floats(code_step)), floats(scale)));
      const Words infinity = hn::OrAnd(words(float32_infinity), code, words(~float32_magnitude));
      value = hn::IfThenElse(hn::Eq(hn::Abs(code), words(infinity_code)), infinity, value);
      value = hn::IfThenElse(hn::Eq(code, words(nan_code)), words(Float32::nan_bits), value);
      store_lanes(value, to + i * sizeof(float));
    }
  }
};

}  // namespace tutti::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
