// The conversions of scalar/formats.h on SIMD vectors. Compiled once for each Highway target.
//
// A block is as many elements as widen to two vectors. `Codec<Format>` loads and stores one at any alignment; the order
// of the lanes in between is its own affair.
#if defined(TUTTI_SIMD_FORMATS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_SIMD_FORMATS_INL_H
#undef TUTTI_SIMD_FORMATS_INL_H
#else
#define TUTTI_SIMD_FORMATS_INL_H
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "scalar/formats.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;

constexpr size_t vector_bytes = hn::MaxLanes(Tag<uint8_t>());

template <class T>
struct Block {
  Vector<T> first, second;
};

template <class Format>
constexpr size_t block_bytes = 2 * vector_bytes / sizeof(typename Format::Wide) * sizeof(typename Format::Bits);

// Memory is accessed as bytes, since it need not be aligned even to its elements.
template <class D>
HWY_INLINE hn::Vec<D> load_lanes(D d, const uint8_t* from) {
  return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), from));
}

template <class V>
HWY_INLINE void store_lanes(V lanes, uint8_t* to) {
  const hn::Repartition<uint8_t, hn::DFromV<V>> bytes;
  hn::StoreU(hn::BitCast(bytes, lanes), bytes, to);
}

template <class T, class V>
HWY_INLINE Vector<T> as(V lanes) {
  return hn::BitCast(Tag<T>(), lanes);
}

// Signed, because only signed comparisons are single instructions on every target.
using Words = Vector<int32_t>;

HWY_INLINE Words words(uint32_t value) { return hn::Set(Tag<int32_t>(), static_cast<int32_t>(value)); }

template <int shift>
HWY_INLINE Words shift_in_zeros(Words value) {
  return as<int32_t>(hn::ShiftRight<shift>(as<uint32_t>(value)));
}

// Adds what makes truncation by `shift` bits round to nearest even.
template <int shift>
HWY_INLINE Words add_rounding(Words value) {
  return hn::Add(hn::Add(value, words((1u << (shift - 1)) - 1)), hn::And(hn::ShiftRight<shift>(value), words(1)));
}

template <class Format>
HWY_INLINE Vector<typename Format::Wide> canonical(Vector<typename Format::Wide> value) {
  const auto nan = as<typename Format::Wide>(hn::Set(Tag<typename Format::Bits>(), Format::nan_bits));
  return hn::IfThenElse(hn::Eq(value, value), value, nan);
}

// Converts one vector. The primary template is for integers, float32 and float64.
template <class Format>
struct VectorCodec {
  using T = typename Format::Wide;
  static HWY_INLINE Vector<T> load(const uint8_t* from) { return load_lanes(Tag<T>(), from); }
  static HWY_INLINE void store(Vector<T> value, uint8_t* to) {
    if constexpr (std::is_floating_point_v<T>) value = canonical<Format>(value);
    store_lanes(value, to);
  }
};

template <class Format>
requires(Format::dropped_bits > 0) struct VectorCodec<Format> {
  using Stored = hn::Rebind<typename Format::Bits, Tag<float>>;

  static HWY_INLINE Vector<float> load(const uint8_t* from) {
    const Words bits = hn::PromoteTo(Tag<int32_t>(), load_lanes(Stored(), from));
    const Words code = hn::And(bits, words(Format::magnitude_mask));
    const Words anchor = words(Format::subnormal_anchor);
    const Words subnormal = as<int32_t>(hn::Sub(as<float>(hn::Add(anchor, code)), as<float>(anchor)));
    const Words special =
        hn::IfThenElse(hn::Eq(code, words(Format::infinity_bits)), words(float32_infinity), words(Float32::nan_bits));
    Words wide = hn::Add(hn::ShiftLeft<Format::dropped_bits>(code), words(Format::rebias));
    wide = hn::IfThenElse(hn::Lt(code, words(Format::first_normal)), subnormal, wide);
    wide = hn::IfThenElse(hn::Gt(code, words(Format::largest_bits)), special, wide);
    return as<float>(hn::Or(wide, hn::ShiftLeft<31 - Format::sign_bit>(hn::Xor(bits, code))));
  }

  static HWY_INLINE void store(Vector<float> value, uint8_t* to) {
    const Words magnitude = hn::And(as<int32_t>(value), words(float32_magnitude));
    const Words anchor = words(Format::subnormal_anchor);
    const Words subnormal = hn::Sub(as<int32_t>(hn::Add(as<float>(magnitude), as<float>(anchor))), anchor);
    const Words rounded = add_rounding<Format::dropped_bits>(hn::Sub(magnitude, words(Format::rebias)));
    Words code = hn::Min(hn::ShiftRight<Format::dropped_bits>(rounded), words(Format::overflow_bits));
    code = hn::IfThenElse(hn::Lt(magnitude, words(Format::smallest_normal)), subnormal, code);
    code = hn::IfThenElse(hn::Eq(magnitude, words(float32_infinity)), words(Format::infinity_bits), code);
    code = hn::Or(code, shift_in_zeros<31 - Format::sign_bit>(hn::Xor(as<int32_t>(value), magnitude)));
    code = hn::IfThenElse(hn::Gt(magnitude, words(float32_infinity)), words(Format::nan_bits), code);
    store_lanes(hn::DemoteTo(Stored(), code), to);
  }
};

// These targets convert float16 in hardware. Highway's emulation on the others truncates and has no infinity.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || (HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64)
template <>
struct VectorCodec<Float16> {
  using Stored = hn::Rebind<hwy::float16_t, Tag<float>>;
  using StoredBits = hn::Rebind<uint16_t, Tag<float>>;

  static HWY_INLINE Vector<float> load(const uint8_t* from) {
    return hn::PromoteTo(Tag<float>(), hn::BitCast(Stored(), load_lanes(StoredBits(), from)));
  }
  static HWY_INLINE void store(Vector<float> value, uint8_t* to) {
    store_lanes(hn::BitCast(StoredBits(), hn::DemoteTo(Stored(), canonical<Float32>(value))), to);
  }
};
#endif

template <class Format>
struct Codec {
  using Wide = Block<typename Format::Wide>;
  static constexpr size_t half_bytes = block_bytes<Format> / 2;

  static HWY_INLINE Wide load(const uint8_t* from) {
    return {VectorCodec<Format>::load(from), VectorCodec<Format>::load(from + half_bytes)};
  }
  static HWY_INLINE void store(Wide block, uint8_t* to) {
    VectorCodec<Format>::store(block.first, to);
    VectorCodec<Format>::store(block.second, to + half_bytes);
  }
};

// Even elements go to one vector and odd ones to the other, which takes no shuffle. Highway's DemoteTo truncates.
template <>
struct Codec<Bfloat16> {
  static HWY_INLINE Block<float> load(const uint8_t* from) {
    const Words pairs = load_lanes(Tag<int32_t>(), from);
    return {as<float>(hn::ShiftLeft<16>(pairs)), as<float>(hn::And(pairs, words(0xffff0000)))};
  }

  // Rounds in 16-bit lanes, both vectors at once. A NaN shows in the kept half, since it is an operand's or quiet.
  static HWY_INLINE void store(Block<float> block, uint8_t* to) {
    const Tag<uint16_t> d;
    const Words even = as<int32_t>(block.first), odd = as<int32_t>(block.second);
    const auto kept = as<uint16_t>(hn::OrAnd(shift_in_zeros<16>(even), odd, words(0xffff0000)));
    const auto dropped = as<uint16_t>(hn::OrAnd(hn::ShiftLeft<16>(odd), even, words(0xffff)));
    // The lowest kept bit lifts a tie above one half, and lifts nothing else there.
    const auto round_up = hn::Gt(hn::OrAnd(dropped, kept, hn::Set(d, 1)), hn::Set(d, 0x8000));
    const auto rounded = hn::IfThenElse(round_up, hn::Add(kept, hn::Set(d, 1)), kept);
    const auto magnitude = as<int16_t>(hn::And(kept, hn::Set(d, 0x7fff)));
    const auto is_nan = hn::RebindMask(d, hn::Gt(magnitude, hn::Set(Tag<int16_t>(), float32_infinity >> 16)));
    store_lanes(hn::IfThenElse(is_nan, hn::Set(d, Float32::nan_bits >> 16), rounded), to);
  }
};

}  // namespace tutti::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
