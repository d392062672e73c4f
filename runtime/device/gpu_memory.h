// Device memory, for CUDA and HIP. The contract is in module_table.h.
#pragma once

#include "device/module_table.h"

namespace tutti::device {

const char* allocate(const Gpu& gpu, size_t bytes, bool is_polled, void** out);
void release(const Gpu& gpu, void* memory);
void await_kernels(const Gpu& gpu);
const char* pin(const Gpu& gpu, void* host, size_t bytes, void** out);
Allocation locate(const Gpu& gpu, const void* address);
const char* export_dmabuf(const Gpu& gpu, const Allocation& allocation, int* descriptor, uint64_t* offset);

// Whether `allocate` gave this address, as memory that is not virtual.
bool is_own_plain_memory(const void* base);

}  // namespace tutti::device
