// The inputs and outputs of a GPU's arithmetic, and how many there can be.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <cstdint>

namespace tutti::kernels::gpu {

struct Operand {
  const void* data;
  uint32_t terms;  // How many ranks' contributions it holds. An average weighs its operands by this.
};

// PreMulSum's factor: one element at `address`, which is read when the kernel runs, or else in `bits`.
struct Scalar {
  const void* address;
  uint64_t bits;
};

// Filled with NaN if its call fails. A count of 0 ends a list.
struct FloatOutput {
  void* data;
  size_t count;
  tutti_type_t type;
};

// Calls that run at the same time, as they do after an abort, count their leaving blocks apart.
constexpr uint32_t call_slots = 1024;

// As many as fit a thread's registers.
constexpr uint32_t few_operands = 8;

// The driver reserves the tree's stack for every resident thread. This depth fits CUDA's default of 1 KiB.
constexpr int tree_depth = 12;
constexpr uint32_t max_operands = 1u << tree_depth;

}  // namespace tutti::kernels::gpu
