// The rules of scalar/rules.h on SIMD vectors, with the same bits. Compiled once for each Highway target.
#if defined(TUTTI_SIMD_RULES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_SIMD_RULES_INL_H
#undef TUTTI_SIMD_RULES_INL_H
#else
#define TUTTI_SIMD_RULES_INL_H
#endif

#include <hwy/highway.h>

#include <type_traits>

#include "cpu/simd_formats-inl.h"
#include "scalar/rules.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::kernels::HWY_NAMESPACE {

// x86 multiplies no bytes, so even and odd ones are multiplied within 16-bit lanes.
HWY_INLINE Vector<uint8_t> multiply_bytes(Vector<uint8_t> a, Vector<uint8_t> b) {
  const auto x = as<uint16_t>(a), y = as<uint16_t>(b);
  const auto low_byte = hn::Set(Tag<uint16_t>(), 0xff);
  const auto odd = hn::Mul(hn::ShiftRight<8>(x), hn::AndNot(low_byte, y));
  return as<uint8_t>(hn::OrAnd(odd, hn::Mul(x, y), low_byte));
}

// Where neither is smaller, they are equal or one is NaN. The OR of their bits is then -0 if either is, and NaN if
// either is.
template <class V>
HWY_INLINE V minimum_lanes(V a, V b) {
  return hn::IfThenElse(hn::Lt(a, b), a, hn::IfThenElse(hn::Lt(b, a), b, hn::Or(a, b)));
}

// Joins a subtree of `a_terms` contributions with one of `b_terms`.
template <class T, tutti_op_t op>
class Rule {
 public:
  HWY_INLINE Rule(uint32_t a_terms, uint32_t b_terms) {
    if constexpr (op == TUTTI_AVG) {
      a_share_ = share<T>(a_terms, b_terms);
      b_share_ = share<T>(b_terms, a_terms);
    }
  }

  HWY_INLINE Block<T> operator()(Block<T> a, Block<T> b) const {
    return {apply(a.first, b.first), apply(a.second, b.second)};
  }

 private:
  using V = Vector<T>;
  static constexpr bool is_float = std::is_floating_point_v<T>;

  // clang-format off
  HWY_INLINE V apply(V a, V b) const {
    if constexpr (op == TUTTI_SUM) return hn::Add(a, b);
    else if constexpr (op == TUTTI_PROD && sizeof(T) == 1) return multiply_bytes(a, b);
    else if constexpr (op == TUTTI_PROD) return hn::Mul(a, b);
    else if constexpr (op == TUTTI_MIN && is_float) return minimum_lanes(a, b);
    else if constexpr (op == TUTTI_MAX && is_float) return hn::Neg(minimum_lanes(hn::Neg(a), hn::Neg(b)));
    else if constexpr (op == TUTTI_MIN) return hn::Min(a, b);
    else if constexpr (op == TUTTI_MAX) return hn::Max(a, b);
    else if constexpr (op == TUTTI_AVG) return mean(a, b);
    else if constexpr (op == TUTTI_BAND) return hn::And(a, b);
    else if constexpr (op == TUTTI_BOR) return hn::Or(a, b);
    else return hn::Xor(a, b);
  }
  // clang-format on

  // Min and Max treat NaN and zeros differently on each target, but such a bound is never the one selected.
  HWY_INLINE V mean(V a, V b) const {
    const V sum = hn::Add(hn::Mul(a, hn::Set(Tag<T>(), a_share_)), hn::Mul(b, hn::Set(Tag<T>(), b_share_)));
    const V low = hn::Min(a, b), high = hn::Max(a, b);
    return hn::IfThenElse(hn::Lt(sum, low), low, hn::IfThenElse(hn::Gt(sum, high), high, sum));
  }

  T a_share_{}, b_share_{};
};

}  // namespace tutti::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
