// One rank's memory for a team: its window and board, and its mappings of the peers' windows. See gpu/team.h.
//
// It is held by the group and by every graph that has one of the group's calls. A window is reused only after all the
// ranks have let go of theirs, so a late kernel never finds another group's data in it.
#pragma once

#include <atomic>
#include <mutex>
#include <span>

#include "device/device.h"
#include "support/mapping.h"

namespace tutti::device {

class TeamMemory {
 public:
  // How many blocks have ended without their result. It outlives the memory, and any thread may read it.
  class Tally {
   public:
    uint64_t abandoned_blocks() const;
    bool is_final() const;

   private:
    friend class TeamMemory;
    mutable std::mutex mutex_;
    kernels::gpu::Board* board_ = nullptr;
    uint64_t last_ = 0;
  };

  // Calls the GPU runtime, as does attach(). Any thread may drop the result.
  static std::shared_ptr<TeamMemory> obtain(const Device& device);
  ~TeamMemory();

  const Share& share() const { return own_->share; }
  // By rank, this one's included.
  void attach(std::span<const Share> shares, size_t rank);
  // Until this is called, no kernel and no peer is expected to write to the window.
  void set_in_use(bool is_in_use) { is_in_use_ = is_in_use; }
  // One of this rank's kernels may yet run, so no rank's window can be reused.
  void never_release() { is_releasable_ = false; }

  kernels::gpu::Board& board() const { return *reinterpret_cast<kernels::gpu::Board*>(own_->board.data()); }
  std::shared_ptr<const Tally> tally() const { return tally_; }
  // Calls the GPU runtime. Replays that start afterwards find the count.
  void set_refusals(uint64_t count) const;
  // Fills in the windows, the board, the rank and the size.
  void describe(kernels::gpu::TeamCall& call) const;

 private:
  struct Own {
    Device device;
    Mapping board;
    std::byte* board_view;
    std::byte* window;
    Share share;
    size_t awaited_releases = 0;
  };
  struct Peer {
    Share share;
    std::byte* window;
  };

  explicit TeamMemory(std::unique_ptr<Own> own) : own_(std::move(own)) { tally_->board_ = &board(); }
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
