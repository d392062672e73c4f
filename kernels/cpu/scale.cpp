// Scaling is a product with a small buffer of copies of the scalar, so it needs no kernels of its own.
#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/reduce.h"
#include "cpu/scalar_kernel.h"

namespace tutti::kernels {
namespace {

template <class Bits>
void scale_elements(Reduce multiply, void* out, const void* in, const void* scalar, size_t count) {
  constexpr size_t slice_count = 2048 / sizeof(Bits);
  alignas(64) Bits factors[slice_count];
  Bits factor;
  std::memcpy(&factor, scalar, sizeof factor);
  std::fill_n(factors, std::min(count, slice_count), factor);
  for (size_t done = 0; done < count; done += slice_count) {
    const size_t offset = done * sizeof(Bits);
    const std::array<Operand, 2> operands{{{static_cast<const char*>(in) + offset, 1}, {factors, 1}}};
    multiply(static_cast<char*>(out) + offset, operands, std::min(count - done, slice_count), 2);
  }
}

}  // namespace

void scale(tutti_type_t type, void* out, const void* in, const void* scalar, size_t count) {
  const auto run = [&]<class Format>(Format) {
    scale_elements<typename Format::Bits>(find_reduce(type, TUTTI_PROD), out, in, scalar, count);
  };
  if (type == TUTTI_LONG_DOUBLE) return run(LongDouble{});
  with_format(type, run);
}

}  // namespace tutti::kernels
