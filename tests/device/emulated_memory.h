// The emulated devices' address space. Its addresses lie in ranges without access rights, so the host faults if it
// follows one. A kernel that is given a host address, another GPU's or an unmapped one, or that leaves its range, ends
// the program. Any thread may call, and nothing here waits for a kernel.
#pragma once

#include <atomic>
#include <functional>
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

// Calls it with the count of this process's unmappings so far.
void while_nothing_is_unmapped(const std::function<void(uint64_t)>& call);

// What one block has reached.
class KernelView {
 public:
  enum class Place { within_block, device, behind_broken_link };

  explicit KernelView(int gpu) : gpu_(gpu) {}

  void* reach(const void* address, size_t bytes);
  // For an access to what reach() gave, or to the block's own memory.
  Place place_of(const void* backing) {
    if (unmappings.load(std::memory_order_relaxed) != seen_unmappings_) drop_unmapped();
    for (const Known& known : mapped_) {
      if (known.backs(backing)) return known.place;
    }
    for (const Known& known : unmapped_) {
      if (known.backs(backing)) fault("memory was unmapped while a kernel used it", known.address, known.bytes);
    }
    return Place::within_block;
  }

  // In this process. Relaxed, so that it does not order kernels for ThreadSanitizer. Whatever orders an unmapping
  // before an access orders this too.
  static inline std::atomic<uint64_t> unmappings{0};

 private:
  struct Known {
    const std::byte* address;
    size_t bytes;
    std::byte* backing;
    uint64_t id;
    Place place;

    bool backs(const void* at) const {
      return reinterpret_cast<size_t>(at) - reinterpret_cast<size_t>(backing) < bytes;
    }
  };

  void drop_unmapped();

  int gpu_;
  uint64_t seen_unmappings_ = 0;
  std::vector<Known> mapped_;
  std::vector<Known> unmapped_;
};

}  // namespace tutti::emulated
