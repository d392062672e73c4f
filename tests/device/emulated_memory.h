// The emulated device's address space. Its addresses lie in ranges without access rights, so the host faults if it
// follows one, and a kernel that is given a host address, or leaves its range, ends the program. Any thread may call.
#pragma once

#include <cstddef>

namespace tutti::emulated {

// Device memory, filled with zeros.
void* allocate(size_t bytes);
// A device address for host memory.
void* map_host(void* host, size_t bytes);
void release(void* address);
void unmap_host(void* host);

bool is_mapped(const void* address);
// Where the bytes really are.
void* translate(const void* address, size_t bytes);

}  // namespace tutti::emulated
