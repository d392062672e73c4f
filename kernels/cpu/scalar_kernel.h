// The reduction without SIMD: for long double, for a handful of elements, and for CPUs that have no SIMD target.
#pragma once

#include <cstring>
#include <limits>

#include "cpu/reduce.h"
#include "scalar/rules.h"

namespace tutti::kernels {

// Enough for 2^32 operands, which is more than `terms` can count.
constexpr int max_tree_depth = 31;

// The fixed tree is walked from left to right, two operands at a time, with a stack of finished subtrees. This is how
// many of those join the pair that starts at operand `first`: as in a binary counter's carries, or all at the end.
inline int subtrees_to_join(size_t first, size_t operand_count, int stacked) {
  if (first + 2 >= operand_count) return stacked;
  int carries = 0;
  for (size_t pair = first / 2; pair & 1; pair >>= 1) ++carries;
  return carries;
}

// Combines load(0) ... load(operand_count - 1), which are Partials.
template <class Load>
auto fold_tree(tutti_op_t op, size_t operand_count, Load load) {
  decltype(load(0)) stack[max_tree_depth];
  int stacked = 0;
  for (size_t first = 0;; first += 2) {
    auto partial = load(first);
    if (first + 1 < operand_count) partial = join(op, partial, load(first + 1));
    for (int n = subtrees_to_join(first, operand_count, stacked); n > 0; --n) {
      partial = join(op, stack[--stacked], partial);
    }
    if (first + 2 >= operand_count) return partial;
    stack[stacked++] = partial;
  }
}

struct LongDouble {
  struct Bits {
    unsigned char bytes[sizeof(long double)];
  };
  using Wide = long double;
  // The x87 format fills ten bytes. The rest are stored as zeros, so that results can be compared as bytes.
  static constexpr size_t value_bytes = std::numeric_limits<Wide>::digits == 64 ? 10 : sizeof(Wide);

  static Wide widen(Bits bits) { return reinterpret<Wide>(bits); }
  static Bits narrow(Wide value) {
    if (value != value) value = std::numeric_limits<Wide>::quiet_NaN();
    Bits bits{};
    std::memcpy(&bits, &value, value_bytes);
    return bits;
  }
};

template <class Format>
typename Format::Wide load_element(const void* data, size_t index) {
  typename Format::Bits bits;
  std::memcpy(&bits, static_cast<const char*>(data) + index * sizeof bits, sizeof bits);
  return Format::widen(bits);
}

template <class Format>
void store_element(void* data, size_t index, typename Format::Wide value) {
  const auto bits = Format::narrow(value);
  std::memcpy(static_cast<char*>(data) + index * sizeof bits, &bits, sizeof bits);
}

template <class Format, tutti_op_t op>
struct ScalarKernel {
  [[gnu::noinline]] static void run(void* out, std::span<const Operand> operands, size_t count, uint32_t) {
    if (operands.size() != 2) return tree(out, operands, count);
    const Operand a = operands[0], b = operands[1];
    for (size_t i = 0; i < count; ++i) {
      const auto x = load_element<Format>(a.data, i), y = load_element<Format>(b.data, i);
      store_element<Format>(out, i, combine(op, x, a.terms, y, b.terms));
    }
  }

 private:
  [[gnu::noinline, gnu::flatten]] static void tree(void* out, std::span<const Operand> operands, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      const auto load = [&](size_t j) {
        return Partial<typename Format::Wide, 1>{{load_element<Format>(operands[j].data, i)}, operands[j].terms};
      };
      store_element<Format>(out, i, fold_tree(op, operands.size(), load).values[0]);
    }
  }
};

}  // namespace tutti::kernels
