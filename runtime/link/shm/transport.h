// A rank's shared memory, and what it has mapped of the other ranks on its host. Memory files travel over the control
// plane. Any thread may call. It outlives its links, and the control thread ends before it does.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>

#include "link/link.h"
#include "link/memory_registry.h"
#include "link/retired_channels.h"
#include "link/shm/ring.h"
#include "peers/control.h"
#include "support/buffer_pool.h"
#include "topology/cpus.h"

namespace tutti::shm {

// Another rank of this host.
struct Neighbour {
  int world_rank = 0;
  std::atomic<Segment*> segment{nullptr};  // Set once it has introduced itself; pid is valid from then on.
  pid_t pid = 0;                           // 0 where its memory cannot be read.

  // Each queued message with a ring holds a copy.
  const std::shared_ptr<void> files_on_the_way = std::make_shared<char>();

  // Under the transport's lock.
  Mapping segment_mapping;
  bool knows_us = false;
  std::map<uint64_t, std::shared_ptr<const Mapping>> its_regions;
  std::set<uint64_t> our_regions;

  RingPool rings;  // After the segment, which it needs to the end.

  // Sends need no answer, so without a limit they could use up descriptors faster than the control thread frees them.
  bool can_take_a_file() const { return files_on_the_way.use_count() <= 4; }

  void wake() const {
    // Acquire: pairs with the release in Transport::on_segment().
    if (Segment* theirs = segment.load(std::memory_order_acquire)) theirs->doorbell.ring();
  }
};

class Transport final : MemoryRegistry::Observer {
 public:
  Transport(Control& control, const Settings& settings, const Log& log);
  ~Transport() override;

  std::unique_ptr<Link> open(int world_rank, ChannelId channel);
  // All links of the channel's group are gone.
  void retire(ChannelId channel);
  // Frees the slots and boards of retired groups, as far as the other members have closed their links or have gone.
  void reclaim() noexcept;
  Doorbell& doorbell() const { return segment_->doorbell; }

  // For links.
  Segment& segment() const { return *segment_; }
  BufferPool& bounce_buffers() { return bounce_buffers_; }
  // Null while none is free and earlier ones are still queued.
  std::unique_ptr<RingEnd> create_ring(Neighbour& neighbour, ChannelId channel);
  // Null until the neighbour's ring has arrived.
  std::unique_ptr<RingEnd> claim_ring(Neighbour& neighbour, ChannelId channel) {
    return neighbour.rings.claim(channel);
  }
  void export_region(Neighbour& neighbour, const Region& region);
  // Null until the neighbour's region has arrived.
  std::shared_ptr<const Mapping> find_region(Neighbour& neighbour, uint64_t region_id);

 private:
  Neighbour& neighbour_of(int world_rank);
  bool has_gone(const Neighbour& neighbour) const noexcept;
  void introduce_to(Neighbour& neighbour);
  void on_segment(int from, Reader& body, const Descriptor& file);
  void on_ring(int from, const Descriptor& file);
  void on_region(int from, Reader& body, const Descriptor& file);
  void on_region_freed(int from, Reader& body);
  void forget(uint64_t region_id) override;

  Control& control_;
  const Log& log_;
  bool may_read_processes_;
  Descriptor segment_file_;
  Mapping segment_mapping_;
  Segment* segment_;
  BufferPool bounce_buffers_;

  std::mutex mutex_;
  std::map<int, Neighbour> neighbours_;
  RetiredChannels retired_;
  std::array<std::optional<uint64_t>, board_count> retired_borrowers_;  // The group that each board was left with.
  std::atomic<bool> awaits_receivers_{false};
};

}  // namespace tutti::shm
