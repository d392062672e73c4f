// The arithmetic of the GPU kernels: reduce, scale and copy, with the same bits as cpu/reduce.h. One source for nvcc,
// for hipcc, and for a C++ compiler that builds an emulated device.
//
// All the threads that share a piece of work call with the same arguments and their own index. A thread reads and
// writes only its own elements, so threads may run in any order, and an output may be the same as an input. Pointers
// must be aligned to their elements. The caller checks the type and operator: there is no long double here, and no
// bitwise operator on floats. Do not compile with fast-math or flush-to-zero options.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gpu/conversions.h"
#include "gpu/operand.h"

namespace tutti::kernels::gpu {

// As `Reduce` in cpu/reduce.h.
struct Reduction {
  void* out;
  const Operand* operands;  // In memory that the device can read.
  uint32_t operand_count;   // From 1 to max_operands.
  size_t count;
  uint32_t total_terms;
  tutti_type_t type;
  tutti_op_t op;
};

TUTTI_DEVICE size_t element_bytes(tutti_type_t type) {
  size_t bytes = 1;
  with_format(type, [&](auto format) { bytes = sizeof(typename decltype(format)::Bits); });
  return bytes;
}

// Any operator and number of operands, with the tree's stack in memory. Every type has a copy of this in every kernel,
// so it loads in one place and joins in one, unlike the CPU's fold_tree().
template <class Format, int width>
TUTTI_DEVICE Pack<typename Format::Bits, width> reduce_pack(const Reduction& job, size_t index) {
  Partial<typename Format::Wide, width> result{}, stack[tree_depth];
  int stacked = 0;
  TUTTI_NO_UNROLL
  for (uint32_t j = 0; j < job.operand_count; ++j) {
    result =
        widen_pack<Format>(load_pack<typename Format::Bits, width>(job.operands[j].data, index), job.operands[j].terms);
    // Finished subtrees join as in a binary counter's carries, or all at the end.
    const bool is_last = j + 1 == job.operand_count;
    TUTTI_NO_UNROLL
    for (uint32_t carries = j; is_last ? stacked > 0 : carries % 2 != 0; carries /= 2) {
      result = join(job.op, stack[--stacked], result);
    }
    if (!is_last) stack[stacked++] = result;
  }
  if constexpr (std::is_integral_v<typename Format::Wide>) {
    if (job.op == TUTTI_AVG && result.terms == job.total_terms && result.terms > 1) {
      for (int i = 0; i < width; ++i) result.values[i] = integer_mean(result.values[i], result.terms);
    }
  }
  return narrow_pack<Format>(result);
}

// The subtree of `span` operands from `first`, unrolled so that it stays in registers.
template <int first, int span, class Leaf>
TUTTI_DEVICE auto fold_few(tutti_op_t op, uint32_t operand_count, Leaf leaf) {
  if constexpr (span == 1) {
    return leaf(first);
  } else {
    const auto left = fold_few<first, span / 2>(op, operand_count, leaf);
    if (first + span / 2 >= operand_count) return left;
    return join(op, left, fold_few<first + span / 2, span / 2>(op, operand_count, leaf));
  }
}

// Up to `most` operands, with few_operands loads in flight in each thread.
template <class Format, tutti_op_t op, int most>
TUTTI_DEVICE void reduce_few(const Reduction& job, Thread thread, Split split) {
  using Bits = typename Format::Bits;
  struct Packs {
    Words of[most];
  };
  // In registers: on AMD GPUs, waiting for an address from memory also waits for the loads in flight.
  Operand operands[most] = {};
  TUTTI_UNROLL
  for (uint32_t j = 0; j < most; ++j) {
    if (j < job.operand_count) operands[j] = job.operands[j];
  }
  const auto load = [&](size_t index) {
    Packs packs{};
    TUTTI_UNROLL
    for (uint32_t j = 0; j < most; ++j) {
      if (j < job.operand_count) packs.of[j] = load_words<Bits>(operands[j].data, index);
    }
    return packs;
  };
  for_each_pack<Bits, few_operands / most>(thread, split, load, [&](size_t index, const Packs& packs) {
    const auto leaf = [&](int j) {
      return widen_pack<Format>(elements_of<Bits>(packs.of[j]), op == TUTTI_AVG ? operands[j].terms : 1);
    };
    store_pack(job.out, index, narrow_pack<Format>(fold_few<0, most>(op, job.operand_count, leaf)));
  });
}

// The types that training spends its time in, which get unrolled code.
template <class Format>
constexpr bool is_common = std::is_same_v<typename Format::Wide, float> && sizeof(typename Format::Bits) >= 2;

// Sums and means of common types. False for anything else.
template <class Format>
TUTTI_DEVICE bool reduce_packs_in_registers(const Reduction& job, Thread thread, Split split) {
  if constexpr (is_common<Format>) {
    if (job.operand_count > few_operands || (job.op != TUTTI_SUM && job.op != TUTTI_AVG)) return false;
    if (job.op == TUTTI_AVG) {
      job.operand_count <= 2 ? reduce_few<Format, TUTTI_AVG, 2>(job, thread, split)
                             : reduce_few<Format, TUTTI_AVG, few_operands>(job, thread, split);
    } else if (job.operand_count <= 2) {
      reduce_few<Format, TUTTI_SUM, 2>(job, thread, split);
    } else if (job.operand_count <= 4) {
      reduce_few<Format, TUTTI_SUM, 4>(job, thread, split);
    } else {
      reduce_few<Format, TUTTI_SUM, few_operands>(job, thread, split);
    }
    return true;
  } else {
    return false;
  }
}

TUTTI_DEVICE_ROUTINE void reduce(Reduction job, Thread thread) {
  bool in_step = true;
  for (uint32_t j = 0; j < job.operand_count; ++j) in_step &= aligned_alike(job.out, job.operands[j].data);
  with_format(job.type, [&](auto format) {
    using Format = decltype(format);
    using Bits = typename Format::Bits;
    const Split split = split_into_packs<Bits>(job.out, job.count, in_step);
    if (split.packed != 0 && !reduce_packs_in_registers<Format>(job, thread, split)) {
      // Arithmetic limits the narrow types here, so wider accesses would only lengthen the code.
      constexpr int pack_width = sizeof(Bits) == 8 ? 2 : 4;
      TUTTI_NO_UNROLL
      for (size_t i = thread.index * pack_width; i < split.packed; i += thread.count * pack_width)
        store_pack(job.out, split.head + i, reduce_pack<Format, pack_width>(job, split.head + i));
    }
    for_each_loose(thread, split,
                   [&](size_t index) { store_pack(job.out, index, reduce_pack<Format, 1>(job, index)); });
  });
}

// out[i] = in[i] * scalar.
TUTTI_DEVICE_ROUTINE void scale(tutti_type_t type, void* out, const void* in, Scalar scalar, size_t count,
                                Thread thread) {
  with_format(type, [&](auto format) {
    using Format = decltype(format);
    using Bits = typename Format::Bits;
    const auto factor = Format::widen(scalar.address != nullptr ? load_pack<Bits, 1>(scalar.address, 0).elements[0]
                                                                : static_cast<Bits>(scalar.bits));
    const auto store_product = [&](size_t index, auto pack) {
      auto partial = widen_pack<Format>(pack, 1);
      TUTTI_UNROLL
      for (auto& value : partial.values) value = combine(TUTTI_PROD, value, 1, factor, 1);
      store_pack(out, index, narrow_pack<Format>(partial));
    };
    const Split split = split_into_packs<Bits>(out, count, aligned_alike(out, in));
    for_each_pack<Bits, is_common<Format> ? 4 : 1>(
        thread, split, [&](size_t index) { return load_words<Bits>(in, index); },
        [&](size_t index, Words words) { store_product(index, elements_of<Bits>(words)); });
    for_each_loose(thread, split, [&](size_t index) { store_product(index, load_pack<Bits, 1>(in, index)); });
  });
}

template <class Word>
TUTTI_DEVICE void copy_words(void* out, const void* in, Split split, Thread thread) {
  for_each_loose(thread, split, [&](size_t index) { store_pack(out, index, load_pack<Word, 1>(in, index)); });
}

// The pointers may have any alignment.
TUTTI_DEVICE_ROUTINE void copy(void* out, const void* in, size_t bytes, Thread thread) {
  if (aligned_alike(out, in)) {
    const Split split = split_into_packs<uint8_t>(out, bytes, true);
    for_each_pack<uint8_t, few_operands>(
        thread, split, [&](size_t at) { return load_words<uint8_t>(in, at); },
        [&](size_t at, Words words) { store_pack(static_cast<uint8_t*>(out) + at, 0, words); });
    return copy_words<uint8_t>(out, in, split, thread);
  }
  const uintptr_t low_bits = address(out) | address(in) | bytes;
  if (low_bits % 4 == 0) return copy_words<uint32_t>(out, in, {bytes / 4, 0, 0}, thread);
  if (low_bits % 2 == 0) return copy_words<uint16_t>(out, in, {bytes / 2, 0, 0}, thread);
  copy_words<uint8_t>(out, in, {bytes, 0, 0}, thread);
}

}  // namespace tutti::kernels::gpu
