// Maps a type and an operator to `Kernel<Format, op>::run`. Cases that have the same bits share an instantiation,
// which keeps compile time and code size down: signed and unsigned sums and products, and bitwise operators of any
// width.
#pragma once

#include <type_traits>

#include "cpu/reduce.h"
#include "cpu/scalar_kernel.h"

namespace tutti::kernels {

template <size_t element_bytes, Reduce reduce_bytes>
void reduce_as_bytes(void* out, std::span<const Operand> operands, size_t count, uint32_t total_terms) {
  reduce_bytes(out, operands, count * element_bytes, total_terms);
}

template <class T>
[[gnu::noinline]] void divide_sums(void* sums, size_t count, uint32_t terms) {
  const auto divide = [=](size_t i) {
    store_element<Integer<T>>(sums, i, integer_mean(load_element<Integer<T>>(sums, i), terms));
  };
  // At -O2, GCC vectorises only loops of a known length.
  constexpr size_t batch_size = 16;
  size_t done = 0;
  for (; done + batch_size <= count; done += batch_size) {
    for (size_t i = 0; i < batch_size; ++i) divide(done + i);
  }
  for (; done < count; ++done) divide(done);
}

template <class T, Reduce sum>
void average_integers(void* out, std::span<const Operand> operands, size_t count, uint32_t total_terms) {
  uint32_t terms = 0;
  for (const Operand& operand : operands) terms += operand.terms;
  sum(out, operands, count, total_terms);
  if (terms == total_terms && terms > 1) divide_sums<T>(out, count, terms);
}

template <template <class, tutti_op_t> class Kernel, class Format>
Reduce select_operator(tutti_op_t op) {
  using T = typename Format::Wide;
  // clang-format off
  if constexpr (std::is_integral_v<T>) {
    using Unsigned = Integer<std::make_unsigned_t<T>>;
    using Byte = Integer<uint8_t>;
    switch (op) {
      case TUTTI_SUM: return Kernel<Unsigned, TUTTI_SUM>::run;
      case TUTTI_PROD: return Kernel<Unsigned, TUTTI_PROD>::run;
      case TUTTI_MIN: return Kernel<Format, TUTTI_MIN>::run;
      case TUTTI_MAX: return Kernel<Format, TUTTI_MAX>::run;
      case TUTTI_AVG: return average_integers<T, Kernel<Unsigned, TUTTI_SUM>::run>;
      case TUTTI_BAND: return reduce_as_bytes<sizeof(T), Kernel<Byte, TUTTI_BAND>::run>;
      case TUTTI_BOR: return reduce_as_bytes<sizeof(T), Kernel<Byte, TUTTI_BOR>::run>;
      case TUTTI_BXOR: return reduce_as_bytes<sizeof(T), Kernel<Byte, TUTTI_BXOR>::run>;
      default: return nullptr;
    }
  } else {
    switch (op) {
      case TUTTI_SUM: return Kernel<Format, TUTTI_SUM>::run;
      case TUTTI_PROD: return Kernel<Format, TUTTI_PROD>::run;
      case TUTTI_MIN: return Kernel<Format, TUTTI_MIN>::run;
      case TUTTI_MAX: return Kernel<Format, TUTTI_MAX>::run;
      case TUTTI_AVG: return Kernel<Format, TUTTI_AVG>::run;
      default: return nullptr;
    }
  }
  // clang-format on
}

// Null where the operator does not apply to the type.
template <template <class, tutti_op_t> class Kernel>
Reduce select_kernel(tutti_type_t type, tutti_op_t op) {
  if (type == TUTTI_LONG_DOUBLE) return select_operator<ScalarKernel, LongDouble>(op);
  Reduce found = nullptr;
  with_format(type, [&]<class Format>(Format) { found = select_operator<Kernel, Format>(op); });
  return found;
}

}  // namespace tutti::kernels
