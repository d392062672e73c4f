// The emulated devices' address space. Its addresses lie in ranges without access rights, so the host faults if it
// follows one. A kernel that is given a host address, another GPU's or an unmapped one, or that leaves its range, ends
// the program. Any thread may call, and nothing here waits for a kernel.
#pragma once

#include <vector>

#include "device/module_table.h"
#include "emulated_fault.h"
#include "emulated_probe.h"

namespace tutti::emulated {

// For pinned memory, and for readers that are no GPU.
inline constexpr int any_gpu = -1;
// What memory holds that nobody has written.
inline constexpr int garbage = 0xa5;

enum class Sharing { none, by_handle, by_descriptor };

// It starts as zeros.
void* allocate(int gpu, size_t bytes, Sharing sharing = Sharing::none);
// A device address for host memory.
void* map_host(void* host, size_t bytes);
void release(void* address);

device::Allocation locate(const void* address);
// As in module_table.h.
const char* share(const device::Allocation& allocation, device::Share* out, int* descriptor);
const char* attach(int gpu, const device::Share& share, int descriptor, void** out);
void detach(void* view);

// Where the bytes really are.
void* translate(int gpu, const void* address, size_t bytes);
// Whether writes there are lost.
bool is_behind_broken_link(const void* address);
test::MemoryUse& use_of(const void* address);

// Translates for one block, with a cache.
class KernelView {
 public:
  explicit KernelView(int gpu) : gpu_(gpu) {}
  void* reach(const void* address, size_t bytes);

 private:
  struct Known {
    const std::byte* address;
    size_t bytes;
    std::byte* backing;
  };

  int gpu_;
  uint64_t unmappings_ = 0;  // In the process, when the cache was last empty.
  std::vector<Known> cache_;
};

}  // namespace tutti::emulated
