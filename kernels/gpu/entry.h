// The one entry point behind every Kernel, in a module that is built with CUDA or HIP.
//
// ptxas compiles a routine anew for each entry point that calls it, and the routines are nearly all of the code. They
// also decide how many registers a launch needs, so sharing an entry point costs no occupancy.
#pragma once

#include "gpu/launches.h"

namespace tutti::kernels::gpu {

// For the runtime's LaunchKernel, with an Argument.
const void* entry_point();

}  // namespace tutti::kernels::gpu
