// Turns a call into a kernel's argument. Pure: ranks that make the same call get the same protocol and blocks.
#pragma once

#include "call/call.h"
#include "gpu/launches.h"

namespace tutti {

kernels::gpu::Scalar scalar_of(const Call& call);

// For an even call. `fused_call` has its rank and size, and gets all but the views and what orders calls.
// Gives the number of blocks.
uint32_t describe_fused_call(const Call& call, uint32_t most_blocks, kernels::gpu::FusedCall& fused_call);

// Any call in a group of one. Its count is 0 where there is nothing to do.
kernels::gpu::LocalWork describe_lone_call(const Call& call);
uint32_t blocks_for(const kernels::gpu::LocalWork& work, uint32_t multiprocessors);

}  // namespace tutti
