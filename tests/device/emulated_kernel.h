// The stage kernel on the emulated device.
#pragma once

#include "gpu/mailbox.h"

namespace tutti::emulated {

inline constexpr uint32_t blocks = 3;

// Returns when all blocks have ended. They run at random, uneven speeds, so a stage that is posted too early, or a slot
// that is reused too early, gives wrong results.
void run_kernel(kernels::gpu::Launch launch);

}  // namespace tutti::emulated
