// How two widened values, or two subtrees of the fixed tree, combine. One source for host, CUDA and HIP code.
// Every rule is commutative in bits, apart from which NaN comes out; a format's `narrow` settles that.
// The floating-point environment must be the default one: round to nearest, subnormals kept.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "scalar/formats.h"

namespace tutti::kernels {

// A product that is rounded by itself. GPU compilers contract to FMA by default; host code has -ffp-contract=off.
template <class T>
TUTTI_HOST_DEVICE T rounded_product(T a, T b) {
#if defined(__clang__)
#pragma clang fp contract(off)
#endif
#if defined(__CUDA_ARCH__)
  if constexpr (std::is_same_v<T, float>) {
    return __fmul_rn(a, b);
  } else {
    return __dmul_rn(a, b);
  }
#else
  return a * b;
#endif
}

// The weight in a mean of the side that holds `terms` contributions.
template <class T>
TUTTI_HOST_DEVICE T share(uint32_t terms, uint32_t other_terms) {
  return terms == other_terms ? T(0.5) : T(terms) / T(terms + other_terms);
}

// Rounding can carry the sum just outside [a, b], even to infinity. The clamp keeps the mean of finite values finite
// and the mean of equal values exact; a NaN fails both of its comparisons.
template <class T>
TUTTI_HOST_DEVICE T weighted_mean(T a, uint32_t a_terms, T b, uint32_t b_terms) {
  const T mean = rounded_product(a, share<T>(a_terms, b_terms)) + rounded_product(b, share<T>(b_terms, a_terms));
  const T low = a < b ? a : b, high = a < b ? b : a;
  return mean < low ? low : mean > high ? high : mean;
}

// IEEE 754's `minimum`: NaN wins, and -0 is below +0.
template <class T>
TUTTI_HOST_DEVICE T float_minimum(T a, T b) {
  if (a < b) return a;
  if (b < a) return b;
  if (a != b) return a + b;
  // Of two equal values only zeros differ, and the sum of two zeros is -0 only if both are.
  const T negated_sum = -a + -b;
  return a == 0 ? -negated_sum : a;
}

template <class T>
TUTTI_HOST_DEVICE T combine_floats(tutti_op_t op, T a, uint32_t a_terms, T b, uint32_t b_terms) {
  // clang-format off
  switch (op) {
    case TUTTI_PROD: return rounded_product(a, b);
    case TUTTI_MIN: return float_minimum(a, b);
    case TUTTI_MAX: return -float_minimum(-a, -b);
    case TUTTI_AVG: return weighted_mean(a, a_terms, b, b_terms);
    default: return a + b;
  }
  // clang-format on
}

// An average adds here; `integer_mean` finishes it.
template <class T>
TUTTI_HOST_DEVICE T combine_integers(tutti_op_t op, T a, T b) {
  using Wrapping = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  // clang-format off
  switch (op) {
    case TUTTI_PROD: return T(Wrapping(a) * Wrapping(b));
    case TUTTI_MIN: return a < b ? a : b;
    case TUTTI_MAX: return a < b ? b : a;
    case TUTTI_BAND: return T(a & b);
    case TUTTI_BOR: return T(a | b);
    case TUTTI_BXOR: return T(a ^ b);
    default: return T(Wrapping(a) + Wrapping(b));
  }
  // clang-format on
}

template <class T>
TUTTI_HOST_DEVICE T combine(tutti_op_t op, T a, uint32_t a_terms, T b, uint32_t b_terms) {
  if constexpr (std::is_integral_v<T>) {
    return combine_integers(op, a, b);
  } else {
    return combine_floats(op, a, a_terms, b, b_terms);
  }
}

// sum / terms, rounded toward zero.
template <class T>
TUTTI_HOST_DEVICE T integer_mean(T sum, uint32_t terms) {
  if constexpr (sizeof(T) == 8) {
    return sum / T(terms);
  } else {
    // Unlike integer division this vectorises, and it is exact: a fraction that is not whole lies at least 1/terms
    // from any whole number, and the rounding error is far below that.
    return T(double(sum) / double(terms));
  }
}

// A few neighbouring elements of a subtree's result.
template <class T, int width>
struct Partial {
  T values[width];
  uint32_t terms;
};

template <class T, int width>
TUTTI_HOST_DEVICE Partial<T, width> join(tutti_op_t op, Partial<T, width> a, const Partial<T, width>& b) {
  for (int i = 0; i < width; ++i) a.values[i] = combine(op, a.values[i], a.terms, b.values[i], b.terms);
  a.terms += b.terms;
  return a;
}

}  // namespace tutti::kernels
