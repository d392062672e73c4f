// The kernels on the emulated device: their own bodies, in blocks as emulated_block.h has them.
#pragma once

#include "gpu/launches.h"

namespace tutti::emulated {

// As many blocks run at once on each GPU, within one process. Sixteen ranks that are threads can have two each.
inline constexpr uint32_t multiprocessors = 32;

// Returns when all blocks have ended.
void run_launch(int gpu, uint32_t blocks, const kernels::gpu::Argument& argument);

}  // namespace tutti::emulated
