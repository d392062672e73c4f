// The conversions of scalar/formats.h on SIMD vectors. Compiled once for each Highway target.
//
// A block is as many elements as widen to two vectors. `Codec` loads and stores one at any alignment; the order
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
#undef TUTTI_CONVERTS_FLOAT16
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || (HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64)
#define TUTTI_CONVERTS_FLOAT16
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

// What is computed between a codec's load and its store.
enum class Arithmetic {
  any,
  linear,      // The values may all be too small by one power of two.
  sum_of_two,  // Besides, rounding twice does no harm if the first keeps over twice the digits.
};

template <class Format, Arithmetic arithmetic>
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
template <Arithmetic arithmetic>
struct Codec<Bfloat16, arithmetic> {
  static HWY_INLINE Block<float> load(const uint8_t* from) {
    const Words pairs = load_lanes(Tag<int32_t>(), from);
    return {as<float>(hn::ShiftLeft<16>(pairs)), as<float>(hn::And(pairs, words(0xffff0000)))};
  }

  // Rounds in 16-bit lanes, both vectors at once. A NaN shows in the kept half, since it is an operand's or quiet.
  static HWY_INLINE void store(Block<float> block, uint8_t* to) {
    const Tag<uint16_t> d;
    const Words even = as<int32_t>(block.first), odd = as<int32_t>(block.second);
    const auto kept = hn::OddEven(as<uint16_t>(odd), as<uint16_t>(shift_in_zeros<16>(even)));
    const auto dropped = hn::OddEven(as<uint16_t>(hn::ShiftLeft<16>(odd)), as<uint16_t>(even));
    // The lowest kept bit lifts a tie above one half, and lifts nothing else there.
    const auto lifted = hn::OrAnd(dropped, kept, hn::Set(d, 1));
    // The top bit of this mean is the carry out of `lifted + 0x7fff`.
    const auto rounded = hn::Add(kept, hn::ShiftRight<15>(hn::AverageRound(lifted, hn::Set(d, 0x7ffe))));
    const auto magnitude = as<int16_t>(hn::And(kept, hn::Set(d, 0x7fff)));
    const auto is_nan = hn::RebindMask(d, hn::Gt(magnitude, hn::Set(Tag<int16_t>(), float32_infinity >> 16)));
    store_lanes(hn::IfThenElse(is_nan, hn::Set(d, Float32::nan_bits >> 16), rounded), to);
  }
};

#ifdef TUTTI_CONVERTS_FLOAT16
// By way of float16, whose conversions deal with subnormals and leave the rest to lanes of half the width. An E5M2
// code is the upper byte of a float16. An E4M3 code, one bit lower, is a float16 of a 256th of its value.
template <class Format, Arithmetic arithmetic>
requires(Format::dropped_bits > Float16::dropped_bits) struct Codec<Format, arithmetic> {
  static HWY_INLINE Block<float> load(const uint8_t* from) {
    Halves halves = hn::ShiftLeft<shift>(hn::PromoteTo(d, load_lanes(hn::Rebind<int8_t, D>(), from)));
    if constexpr (is_scaled) {
      // Only the NaN carries into the exponent's top bit.
      halves = hn::And(halves, all(0xbfff));
      halves = hn::OrAnd(halves, hn::Add(halves, all(1 << shift)), all(0x4000));
    }
    return {widen(hn::LowerHalf(halves)), widen(hn::UpperHalf(hn::Half<D>(), halves))};
  }

  static HWY_INLINE void store(Block<float> block, uint8_t* to) {
    const Halves halves = hn::Combine(d, narrow(block.second), narrow(block.first));
    const Halves magnitude = hn::And(halves, all(0x7fff));
    const Halves lowest_kept = hn::And(hn::ShiftRight<shift>(halves), all(1));
    Halves code = hn::ShiftRight<shift>(hn::Add(hn::Add(magnitude, all((1 << (shift - 1)) - 1)), lowest_kept));
    if constexpr (is_scaled) code = hn::Min(code, all(Format::overflow_bits));
    code = hn::OrAnd(code, hn::ShiftRight<8>(halves), all(0x80));
    code = hn::IfThenElse(hn::Gt(magnitude, all(Float16::infinity_bits)), all(Format::nan_bits), code);
    store_lanes(hn::DemoteTo(hn::Rebind<uint8_t, D>(), code), to);
  }

 private:
  using D = Tag<int16_t>;
  using Halves = Vector<int16_t>;
  using HalfFloats = hn::Rebind<hwy::float16_t, Tag<float>>;
  static constexpr D d{};
  static constexpr int shift = Format::dropped_bits - Float16::dropped_bits;
  static constexpr bool is_scaled = Format::exponent_bias != Float16::exponent_bias;
  static constexpr float scale = 1 << (Float16::exponent_bias - Format::exponent_bias);

  static HWY_INLINE Halves all(uint32_t bits) { return hn::Set(d, static_cast<int16_t>(bits)); }

  static HWY_INLINE Vector<float> widen(hn::Vec<hn::Half<D>> halves) {
    const Vector<float> value = hn::PromoteTo(Tag<float>(), hn::BitCast(HalfFloats(), halves));
    return is_scaled && arithmetic == Arithmetic::any ? hn::Mul(value, hn::Set(Tag<float>(), scale)) : value;
  }

  // Keeps two bits more than the format, the second of which stands for all below it. So only store() rounds.
  static HWY_INLINE hn::Vec<hn::Half<D>> narrow(Vector<float> value) {
    if constexpr (is_scaled && arithmetic == Arithmetic::any) value = hn::Mul(value, hn::Set(Tag<float>(), 1 / scale));
    if constexpr (!is_scaled) {
      const auto largest = hn::Set(Tag<float>(), Format::widen(Format::largest_bits));
      const auto is_finite = hn::Lt(hn::Abs(value), as<float>(words(float32_infinity)));
      value = hn::IfThenElse(is_finite, hn::Min(hn::Max(value, hn::Neg(largest)), largest), value);
    }
    if constexpr (arithmetic == Arithmetic::sum_of_two)
      return hn::BitCast(hn::Half<D>(), hn::DemoteTo(HalfFloats(), value));
    const Words bits = as<int32_t>(value), below = words((1U << (Format::dropped_bits - 2)) - 1);
    const Words odd = hn::AndNot(below, hn::Or(bits, hn::Add(hn::And(bits, below), below)));
    return hn::BitCast(hn::Half<D>(), hn::DemoteTo(HalfFloats(), as<float>(odd)));
  }
};
#endif

}  // namespace tutti::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
