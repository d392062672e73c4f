// The operators and the fixed tree, level by level as the manual states it.
#include "kernels/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tutti::reference {
namespace {

template <class T>
T combine_floats(tutti_op_t op, T a, uint32_t a_terms, T b, uint32_t b_terms) {
  if (std::isnan(a) || std::isnan(b)) return NAN;
  if (op == TUTTI_SUM) return a + b;
  if (op == TUTTI_PROD) return a * b;
  const bool a_is_lower = a < b || (a == b && std::signbit(a));
  const T low = a_is_lower ? a : b, high = a_is_lower ? b : a;
  if (op == TUTTI_MIN) return low;
  if (op == TUTTI_MAX) return high;
  const T terms = a_terms + b_terms;
  return std::clamp(a * (T(a_terms) / terms) + b * (T(b_terms) / terms), low, high);
}

// Only the low bits of a sum or product count, so they are left to wrap at 128 bits.
__int128 combine_integers(tutti_op_t op, __int128 a, uint32_t, __int128 b, uint32_t) {
  if (op == TUTTI_PROD) return static_cast<unsigned __int128>(a) * static_cast<unsigned __int128>(b);
  if (op == TUTTI_MIN) return std::min(a, b);
  if (op == TUTTI_MAX) return std::max(a, b);
  if (op == TUTTI_BAND) return a & b;
  if (op == TUTTI_BOR) return a | b;
  if (op == TUTTI_BXOR) return a ^ b;
  return a + b;
}

template <class T, auto combine>
T tree(tutti_op_t op, const std::vector<long double>& values, std::vector<uint32_t> terms) {
  std::vector<T> x(values.begin(), values.end());
  for (size_t d = 1; d < x.size(); d *= 2) {
    for (size_t i = 0; i + d < x.size(); i += 2 * d) {
      x[i] = combine(op, x[i], terms[i], x[i + d], terms[i + d]);
      terms[i] += terms[i + d];
    }
  }
  return x[0];
}

long double reduce_values(tutti_type_t type, tutti_op_t op, const std::vector<long double>& values,
                          const std::vector<uint32_t>& terms) {
  if (is_integer(type)) return static_cast<uint64_t>(tree<__int128, combine_integers>(op, values, terms));
  if (type == TUTTI_LONG_DOUBLE) return tree<long double, combine_floats<long double>>(op, values, terms);
  if (type == TUTTI_FLOAT64) return tree<double, combine_floats<double>>(op, values, terms);
  return tree<float, combine_floats<float>>(op, values, terms);
}

}  // namespace

bool applies(tutti_type_t type, tutti_op_t op) { return op <= TUTTI_AVG || is_integer(type); }

const char* op_name(tutti_op_t op) {
  static constexpr const char* all_names[TUTTI_OP_COUNT] = {"sum", "prod", "min", "max", "avg", "band", "bor", "bxor"};
  return op == TUTTI_WRAPPING_AVG ? "wrapping_avg" : all_names[op];
}

Bytes reduce(tutti_type_t type, tutti_op_t op, const std::vector<const void*>& inputs, size_t count,
             std::vector<uint32_t> terms, uint32_t total_terms) {
  if (terms.empty()) terms.assign(inputs.size(), 1);
  const uint32_t held_terms = std::accumulate(terms.begin(), terms.end(), uint32_t{0});
  const bool divides = is_integer(type) && op == TUTTI_AVG && (total_terms == 0 || total_terms == held_terms);
  const size_t size = element_bytes(type);
  Bytes out(count * size);
  std::vector<long double> values(inputs.size());
  for (size_t at = 0; at < out.size(); at += size) {
    for (size_t j = 0; j < inputs.size(); ++j) values[j] = decode(type, static_cast<const char*>(inputs[j]) + at);
    encode(type, reduce_values(type, op, values, terms), &out[at]);
    if (!divides) continue;
    const __int128 toward_zero = static_cast<__int128>(decode(type, &out[at])) / held_terms;
    encode(type, toward_zero, &out[at]);
  }
  return out;
}

Bytes reduce(tutti_type_t type, tutti_op_t op, const std::vector<Bytes>& inputs) {
  std::vector<const void*> pointers;
  for (const Bytes& input : inputs) pointers.push_back(input.data());
  return reduce(type, op, pointers, inputs.front().size() / element_bytes(type));
}

Bytes collective_result(tutti_type_t type, tutti_op_t op, const std::vector<Bytes>& inputs) {
  if (op != TUTTI_AVG || !is_integer(type)) return reduce(type, op == TUTTI_WRAPPING_AVG ? TUTTI_AVG : op, inputs);
  Bytes out(inputs.front().size());
  for (size_t at = 0; at < out.size(); at += element_bytes(type)) {
    __int128 sum = 0;
    for (const Bytes& input : inputs) sum += static_cast<__int128>(decode(type, &input[at]));
    const __int128 toward_zero = sum / static_cast<__int128>(inputs.size());
    encode(type, toward_zero, &out[at]);
  }
  return out;
}

}  // namespace tutti::reference
