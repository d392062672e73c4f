// How one rank maps another's device memory, for CUDA and HIP. The contract is in module_table.h.
#pragma once

#include "device/module_table.h"

namespace tutti::device {

const char* share(const Gpu& gpu, const Allocation& allocation, Share* out, int* descriptor);
const char* attach(const Gpu& gpu, const Share& share, int descriptor, void** out);
void detach(const Gpu& gpu, const Share& share, void* view);

}  // namespace tutti::device
