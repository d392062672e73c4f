// A GPU allocation that is known to stay, so that peers may map it and adapters may keep it registered: the program
// registered a part of it, or a graph uses it, or it is Tutti's own. Any thread may call, except where noted.
#pragma once

#include <memory>

#include "device/device.h"
#include "link/memory_registry.h"

namespace tutti::device {

class SharedBuffer;
using BufferHold = std::shared_ptr<const SharedBuffer>;

class SharedBuffer {
 public:
  // Null unless something holds it. An allocation that took the address of a freed one is not mistaken for it.
  static BufferHold find(const Allocation& allocation);
  // Calls the GPU runtime. When the last hold ends, the observers of the memory registry are told.
  static BufferHold obtain(const Device& device, const Allocation& allocation);

  // Its file is a dma-buf, if it has one.
  const Region& region() const { return region_; }
  const Share& share() const { return share_; }
  bool contains(const std::byte* data, size_t bytes) const {
    return data >= region_.data && data + bytes <= region_.data + region_.bytes;
  }
  // Whoever maps or registers the buffer keeps this until it has stopped.
  const std::shared_ptr<void>& lease() const { return lease_; }

 private:
  SharedBuffer(const Device& device, const Allocation& allocation);

  Descriptor dmabuf_;
  Region region_;
  Share share_;
  std::shared_ptr<void> lease_;
};

// What the program allocates and registers. The last two are false for an address that is not theirs. They wait a
// moment for peers to unmap the memory, which should precede its end.
void* allocate_shared(const Device& device, size_t bytes);
void register_shared(const Device& device, void* memory, size_t bytes);
bool free_shared(void* memory);
bool deregister_shared(void* memory);

}  // namespace tutti::device
