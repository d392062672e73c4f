// A GPU allocation that is known to stay, so that adapters may keep it registered: the program registered a part of it,
// or a graph uses it, or it is Tutti's own. It holds no descriptor. Any thread may call, except where noted.
#pragma once

#include <memory>

#include "device/memory.h"
#include "link/net/transport.h"

namespace tutti::device {

class SharedBuffer;
using BufferHold = std::shared_ptr<const SharedBuffer>;

class SharedBuffer {
 public:
  // Null unless something holds it. An allocation that took the address of a freed one is not mistaken for it.
  static BufferHold find(const Allocation& allocation);
  // When the last hold ends, the observers of the memory registry are told.
  static BufferHold obtain(const Device& device, const Allocation& allocation);
  // The rest calls the GPU runtime. This memory is freed after the last hold has ended.
  static BufferHold allocate(const Device& device, size_t bytes, DeviceMemory::Use use);

  const Region& region() const { return region_; }

  // Other memory could be freed under a peer's mapping, unless that waited for the peer.
  bool can_be_mapped() const { return allocation_.is_virtual || memory_; }
  Export export_to_peer() const;
  // Null where the plugin cannot use it.
  tutti_net_memory_t* registration_with(net::Transport& network) const;

 private:
  SharedBuffer(const Device& device, const Allocation& allocation, std::unique_ptr<DeviceMemory> memory);
  static BufferHold make(const Device& device, const Allocation& allocation, std::unique_ptr<DeviceMemory> memory);

  Device device_;
  Allocation allocation_;
  Region region_;
  std::unique_ptr<DeviceMemory> memory_;  // Where it is Tutti's.
};

// What the program allocates and registers. The last two are false for an address that is not theirs, and wait for
// nothing.
void* allocate_shared(const Device& device, size_t bytes);
void register_shared(const Device& device, void* memory, size_t bytes);
bool free_shared(void* memory);
bool deregister_shared(void* memory);

}  // namespace tutti::device
