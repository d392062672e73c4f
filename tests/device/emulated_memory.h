// The emulated devices' address space. Its addresses lie in ranges without access rights, so the host faults if it
// follows one. A kernel that is given a host address, another GPU's, or leaves its range ends the program.
// Any thread may call.
#pragma once

#include "device/module_table.h"
#include "emulated_probe.h"

namespace tutti::emulated {

// For pinned memory, and for readers that are no GPU.
inline constexpr int any_gpu = -1;

[[noreturn]] void fault(const char* what, const void* address = nullptr, size_t bytes = 0);

void* allocate(int gpu, size_t bytes);
// A device address for host memory.
void* map_host(void* host, size_t bytes);
// Ends an allocation or an attachment.
void release(void* address);

device::Allocation locate(const void* address);
device::Share share(const device::Allocation& allocation);
// Null where there is no link between the two GPUs.
void* attach(int gpu, const device::Share& share);

// Where the bytes really are.
void* translate(int gpu, const void* address, size_t bytes);
// The same, with a cache that lasts as long as the thread. For a kernel's threads.
void* reach(int gpu, const void* address, size_t bytes);

test::MemoryUse& use_of(const void* address);

}  // namespace tutti::emulated
