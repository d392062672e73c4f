// One rank's memory for a group's kernels: see gpu/status.h and gpu/queues.h. The group holds it, and so does every
// graph that has one of the group's calls. It is given back after the last of them. Any thread may call.
#pragma once

#include "device/memory.h"
#include "engine/gpu/sizes.h"

namespace tutti {

class GroupMemory : public device::Keeper {
 public:
  // How often a kernel has ended without its result. It outlives the memory.
  class Tally {
   public:
    // As StatusPage::abandonment.
    uint64_t abandonment() const;
    bool is_final() const;

   private:
    friend class GroupMemory;
    mutable std::mutex mutex_;
    kernels::gpu::StatusPage* status_ = nullptr;
    uint64_t last_ = 0;
  };

  // Calls the GPU runtime.
  GroupMemory(const device::Device& own_device, int rank, int size, const Inboxes& own_inboxes);
  ~GroupMemory();
  GroupMemory(const GroupMemory&) = delete;
  GroupMemory& operator=(const GroupMemory&) = delete;

  const device::Device device;
  const Inboxes inboxes;

  kernels::gpu::StatusPage& status() const { return *reinterpret_cast<kernels::gpu::StatusPage*>(page_.for_host()); }
  kernels::gpu::PeerPage& page_of(int peer) const {
    return reinterpret_cast<kernels::gpu::PeerPage*>(&status() + 1)[peer];
  }
  const kernels::gpu::GroupView& view() const { return view_; }
  // Null without inboxes.
  const device::DeviceMemory* shared() const { return shared_ ? &*shared_ : nullptr; }
  device::Order* order() const { return order_.get(); }
  const std::shared_ptr<Tally>& tally() const { return tally_; }

 private:
  device::PinnedMemory page_;
  device::DeviceMemory ledger_;
  std::optional<device::DeviceMemory> shared_;
  kernels::gpu::GroupView view_;
  std::shared_ptr<device::Order> order_;
  std::shared_ptr<Tally> tally_ = std::make_shared<Tally>();
};

}  // namespace tutti
