// The bodies of the GPU kernels: reduce, scale and copy, with the same bits as cpu/reduce.h. One source for nvcc, for
// hipcc, and for a C++ compiler that builds an emulated device.
//
// Every thread of a launch calls a body with the same arguments and its own index. A thread reads and writes only its
// own elements, so threads may run in any order, and an output may be the same as an input. Pointers must be aligned
// to their elements. The caller checks the type and operator: there is no long double here, and no bitwise operator
// on floats. Do not compile with fast-math or flush-to-zero options.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "gpu/operand.h"
#include "gpu/packs.h"
#include "scalar/formats.h"
#include "scalar/rules.h"

namespace tutti::kernels::gpu {

// As `Reduce` in cpu/reduce.h.
struct Reduction {
  void* out;
  const Operand* operands;  // In memory that the device can read.
  uint32_t operand_count;   // From 1 to kMaxOperands.
  size_t count;
  uint32_t total_terms;
  tutti_type_t type;
  tutti_op_t op;
};

template <class Format, int width>
TUTTI_HOST_DEVICE void reduce_pack(const Reduction& job, size_t index) {
  using T = typename Format::Wide;
  const auto load = [&](size_t j) {
    const auto pack = load_pack<typename Format::Bits, width>(job.operands[j].data, index);
    Partial<T, width> partial;
    for (int i = 0; i < width; ++i) partial.values[i] = Format::widen(pack.elements[i]);
    partial.terms = job.operands[j].terms;
    return partial;
  };
  auto result = fold_tree<kTreeDepth>(job.op, job.operand_count, load);
  if constexpr (std::is_integral_v<T>) {
    if (job.op == TUTTI_AVG && result.terms == job.total_terms && result.terms > 1) {
      for (int i = 0; i < width; ++i) result.values[i] = integer_mean(result.values[i], result.terms);
    }
  }
  Pack<typename Format::Bits, width> pack;
  for (int i = 0; i < width; ++i) pack.elements[i] = Format::narrow(result.values[i]);
  store_pack(job.out, index, pack);
}

TUTTI_HOST_DEVICE void reduce(const Reduction& job, Thread thread) {
  bool in_step = true;
  for (uint32_t j = 0; j < job.operand_count; ++j) in_step &= aligned_alike(job.out, job.operands[j].data);
  with_format(job.type, [&](auto format) {
    using Format = decltype(format);
    for_each_pack<typename Format::Bits>(thread, job.out, job.count, in_step, [&](auto width, size_t index) {
      reduce_pack<Format, decltype(width)::value>(job, index);
    });
  });
}

template <class Format, int width>
TUTTI_HOST_DEVICE void scale_pack(void* out, const void* in, typename Format::Wide factor, size_t index) {
  auto pack = load_pack<typename Format::Bits, width>(in, index);
  for (int i = 0; i < width; ++i) {
    pack.elements[i] = Format::narrow(combine(TUTTI_PROD, Format::widen(pack.elements[i]), 1, factor, 1));
  }
  store_pack(out, index, pack);
}

// out[i] = in[i] * scalar. The scalar is one element of the type, in memory that the device can read.
TUTTI_HOST_DEVICE void scale(tutti_type_t type, void* out, const void* in, const void* scalar, size_t count,
                             Thread thread) {
  with_format(type, [&](auto format) {
    using Format = decltype(format);
    using Bits = typename Format::Bits;
    const auto factor = Format::widen(load_pack<Bits, 1>(scalar, 0).elements[0]);
    for_each_pack<Bits>(thread, out, count, aligned_alike(out, in), [&](auto width, size_t index) {
      scale_pack<Format, decltype(width)::value>(out, in, factor, index);
    });
  });
}

template <class Word>
TUTTI_HOST_DEVICE void copy_words(void* out, const void* in, size_t count, Thread thread) {
  for_each_pack<Word>(thread, out, count, aligned_alike(out, in), [&](auto width, size_t index) {
    store_pack(out, index, load_pack<Word, decltype(width)::value>(in, index));
  });
}

// The pointers may have any alignment.
TUTTI_HOST_DEVICE void copy(void* out, const void* in, size_t bytes, Thread thread) {
  if ((address(out) | address(in) | bytes) % sizeof(uint32_t) == 0) {
    copy_words<uint32_t>(out, in, bytes / sizeof(uint32_t), thread);
  } else {
    copy_words<uint8_t>(out, in, bytes, thread);
  }
}

}  // namespace tutti::kernels::gpu
