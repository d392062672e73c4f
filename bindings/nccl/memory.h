// Where buffers lie, and which are allocated or registered. Any thread may call.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <memory>

namespace tutti::nccl {

// The calling thread's GPU, or TUTTI_NO_DEVICE where Tutti can use none.
int current_device();

// Whether only a GPU call can use the memory. Without `has_gpu`, memory that the host cannot read is refused.
bool needs_gpu(const void* memory, bool has_gpu);

using GpuMemory = std::unique_ptr<void, decltype(&tutti_mem_free)>;
GpuMemory allocate_on_gpu(int device, size_t bytes);

// Programs register one buffer with many communicators, and Tutti takes it once: it stays registered while a
// Registration lives. Null where some of it was registered or allocated already, or it spans GPU allocations.
using Registration = std::shared_ptr<void>;
Registration register_memory(void* memory, size_t bytes, bool has_gpu);

}  // namespace tutti::nccl
