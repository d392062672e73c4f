// Launches, and the Order among them, for CUDA and HIP. The contract is in module_table.h.
#pragma once

#include "device/gpu_runtime.h"
#include "device/module_table.h"

namespace tutti::device {

const char* create_order(const Gpu& gpu, Order** out);
void destroy_order(const Gpu& gpu, Order* order);
const char* launch(const Gpu& gpu, void* stream, uint32_t blocks, const kernels::gpu::Argument& argument, Order* order);

// On the current device.
GpuStatus start_kernel(GpuStream stream, uint32_t blocks, const kernels::gpu::Argument& argument);

}  // namespace tutti::device
