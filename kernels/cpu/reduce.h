// Reductions over host memory, on the best SIMD target of this CPU. Pure functions that any thread may call; they
// neither allocate nor lock. Pointers may have any alignment, and the bits of a result depend on nothing but the
// values.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace tutti::kernels {

struct Operand {
  const void* data;
  uint32_t terms;  // How many ranks' contributions it holds. An average weighs its operands by this.
};

// out[i] = the operands' i-th elements, combined along the fixed tree: for d = 1, 2, 4, ..., each j divisible by 2d
// takes x[j] op x[j+d]. There may be any number of operands, from one up, and `out` may be the same as any of them.
// Narrow floats are combined in float32 and rounded once.
// A float average takes and gives means. An integer average is the wrapping one: it takes and gives sums, and divides
// only once the operands' terms add up to `total_terms`. The exact one is in cpu/average.h.
using Reduce = void (*)(void* out, std::span<const Operand> operands, size_t count, uint32_t total_terms);

// Null where the operator does not apply to the type.
Reduce find_reduce(tutti_type_t type, tutti_op_t op);

// out[i] = in[i] * scalar, where the scalar is one element of the type. `out` may be `in`.
void scale(tutti_type_t type, void* out, const void* in, const void* scalar, size_t count);

// Such as "AVX2".
const char* simd_target();

}  // namespace tutti::kernels
