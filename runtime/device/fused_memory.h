// One rank's memory for a fused group: its arena and status page, and its mappings of the peers' arenas. See
// gpu/fused.h.
//
// It is held by the group and by every graph that has one of the group's calls. A arena is reused only after all the
// ranks have let go of theirs, so a late kernel never finds another group's data in it.
#pragma once

#include <atomic>
#include <mutex>
#include <span>

#include "device/device.h"
#include "support/mapping.h"

namespace tutti::device {

class FusedMemory {
 public:
  // How many blocks have ended without their result. It outlives the memory, and any thread may read it.
  class Tally {
   public:
    uint64_t abandoned_blocks() const;
    bool is_final() const;

   private:
    friend class FusedMemory;
    mutable std::mutex mutex_;
    kernels::gpu::StatusPage* status_ = nullptr;
    uint64_t last_ = 0;
  };

  // Calls the GPU runtime, as does attach(). Any thread may drop the result.
  static std::shared_ptr<FusedMemory> obtain(const Device& device);
  ~FusedMemory();

  const Share& share() const { return own_->share; }
  // By rank, this one's included.
  void attach(std::span<const Share> shares, size_t rank);
  // Until this is called, no kernel and no peer is expected to write to the arena.
  void set_in_use(bool is_in_use) { is_in_use_ = is_in_use; }
  // One of this rank's kernels may yet run, so no rank's arena can be reused.
  void never_release() { is_releasable_ = false; }

  kernels::gpu::StatusPage& status() const { return *reinterpret_cast<kernels::gpu::StatusPage*>(own_->status.data()); }
  std::shared_ptr<const Tally> tally() const { return tally_; }
  // Calls the GPU runtime. Replays that start afterwards find the count.
  void set_refusals(uint64_t count) const;
  // Fills in the arenas, the status page, the rank and the size.
  void describe(kernels::gpu::FusedCall& call) const;

 private:
  struct Own {
    Device device;
    Mapping status;
    std::byte* status_view;
    std::byte* arena;
    Share share;
    size_t awaited_releases = 0;
  };
  struct Peer {
    Share share;
    std::byte* arena;
  };

  explicit FusedMemory(std::unique_ptr<Own> own) : own_(std::move(own)) { tally_->status_ = &status(); }
  static bool is_released(const Own& own) noexcept;
  void release();

  std::unique_ptr<Own> own_;
  std::shared_ptr<Tally> tally_ = std::make_shared<Tally>();
  std::vector<Peer> peers_;
  size_t rank_ = 0;
  bool is_in_use_ = false;
  std::atomic<bool> is_releasable_{true};
};

}  // namespace tutti::device
