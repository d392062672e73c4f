// An input of a reduction on a GPU, and how many there can be.
#pragma once

#include <cstdint>

namespace tutti::kernels::gpu {

struct Operand {
  const void* data;
  uint32_t terms;  // How many ranks' contributions it holds. An average weighs its operands by this.
};

// The driver reserves the tree's stack for every resident thread. This depth fits CUDA's default of 1 KiB.
constexpr int kTreeDepth = 11;
constexpr uint32_t kMaxOperands = 2u << kTreeDepth;

}  // namespace tutti::kernels::gpu
