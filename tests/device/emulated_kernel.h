// The kernels on the emulated device: their own bodies, with a thread for each lane of each block.
#pragma once

#include <functional>

#include "gpu/launches.h"

namespace tutti::emulated {

inline constexpr uint32_t multiprocessors = 12;

// Copies the argument. The result returns when all blocks have ended. Their threads are delayed at random, so a missing
// wait or barrier gives wrong results.
std::function<void()> prepare_kernel(int gpu, kernels::gpu::Kernel kernel, uint32_t blocks, const void* argument);

}  // namespace tutti::emulated
