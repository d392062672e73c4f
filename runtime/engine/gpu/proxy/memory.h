// The memory through which a group's proxy and kernels pass slices: a bounded pool of slots for each direction, and a
// few cells for each peer. It is in GPU memory where the plugin takes that, and else in pinned host memory.
//
// Slots are pooled because a rank may have thousands of remote peers. Mapped peers are few, and have fixed queues.
#pragma once

#include "device/shared_buffer.h"
#include "engine/gpu/group_memory.h"

namespace tutti {

// A place as a kernel and as a link see it.
struct ProxyPlace {
  std::byte* for_kernel = nullptr;
  std::byte* for_link = nullptr;
  tutti_net_memory_t* device_memory = nullptr;  // As in Transfer.

  ProxyPlace operator+(size_t bytes) const { return {for_kernel + bytes, for_link + bytes, device_memory}; }
  explicit operator bool() const { return for_kernel != nullptr; }
};

// For one thread at a time.
//
// It cannot deadlock. Half of its slots go only to slices whose two kernels are both known to be at them, and such a
// slice gives its slot back without waiting for anything else.
class SlotPool {
 public:
  void add(ProxyPlace first, size_t slots);
  // Empty where the slice must wait.
  ProxyPlace take(bool has_both_ends);
  void put(const ProxyPlace& slot) { spares_.push_back(slot); }

 private:
  std::vector<ProxyPlace> spares_;
  size_t slots_ = 0;
};

class ProxyMemory {
 public:
  struct Pools {
    SlotPool sends;
    SlotPool receives;
  };

  // It calls the GPU runtime, and leaves the memory to `keeper`. The group's members that `is_remote` are reached
  // through `network`, and it is null where that is not to use GPU memory. Others need slots unless `maps_peers`.
  ProxyMemory(const device::Device& device, device::Keeper& keeper, const std::vector<bool>& is_remote, int own_rank,
              net::Transport* network, bool maps_peers);

  uint32_t cell_bytes() const { return cell_bytes_; }
  // The send's comes first.
  ProxyPlace cells_of(int peer, bool is_for_transfers) const {
    return cells_[peer] + (is_for_transfers ? cells_for_a_channel * cell_bytes_ : 0);
  }
  bool is_on_device(int peer) const { return cells_[peer].device_memory != nullptr; }
  Pools& pools_of(int peer) { return is_on_device(peer) ? on_device_ : pinned_; }

  // These call the GPU runtime. The first is empty where the plugin refuses the memory.
  ProxyPlace allocate_on_device(size_t bytes) const;
  ProxyPlace allocate_pinned(size_t bytes) const;
  // What the pinned pools lack of their full size, in pieces for add_pinned().
  std::vector<ProxyPlace> allocate_rest_of_pinned() const;
  void add_pinned(const ProxyPlace& piece);

 private:
  const device::Device device_;
  device::Keeper& keeper_;
  net::Transport* network_;
  uint32_t cell_bytes_;
  std::vector<ProxyPlace> cells_;
  Pools on_device_;
  Pools pinned_;
  size_t pinned_slots_ = 0;
};

}  // namespace tutti
