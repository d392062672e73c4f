// The rings between this rank and one other of its host. A ring outlives its group: both ends keep it mapped, and the
// sender offers it for the next channel by writing that channel into it, where the receiver finds it. So only a new
// ring needs the kernel and the control threads. Any thread may call. The pool outlives its ends.
//
// A receiver touches the sender's slots and boards only while its end is open. So a sender that closes first, with some
// of those in use, keeps the ring in sight until the receiver has closed too, or its process has ended.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "link/retired_channels.h"
#include "link/shm/layout.h"

namespace tutti::shm {

class RingPool;

// One end of a ring. The end that closes last frees the slots of the cells that were never read.
class RingEnd {
 public:
  RingEnd(RingPool& pool, bool is_sender, Segment& segment) : pool_(pool), is_sender_(is_sender), segment_(segment) {}
  RingEnd(const RingEnd&) = delete;
  RingEnd& operator=(const RingEnd&) = delete;
  ~RingEnd();

  Ring& ring() const { return *ring_; }
  // The sender's.
  Segment& segment() const { return segment_; }

 private:
  friend class RingPool;

  RingPool& pool_;
  bool is_sender_;
  Segment& segment_;
  Ring* ring_ = nullptr;
  std::list<Mapping> mapping_;  // One, in a list so that giving it back allocates nothing.
};

class RingPool {
 public:
  ~RingPool();

  // The sender's side. The first is null where no ring is free. The second makes one in `file`, for the receiver.
  std::unique_ptr<RingEnd> reuse(ChannelId channel, Segment& own_segment);
  std::unique_ptr<RingEnd> create(ChannelId channel, Segment& own_segment, Descriptor& file);
  // Whether a receiver may still use something of this rank's segment, as of the last settle(): any, or in that group.
  bool awaits_receiver(std::optional<uint64_t> group_id = {});
  // Stops waiting for receivers that have closed. Where the other rank has gone, it closes in their place.
  void settle(bool has_receiver_gone, Segment& own_segment) noexcept;

  // The receiver's side. The segment outlives the pool.
  void accept(const Descriptor& file, Segment& their_segment, bool can_read_process);
  // Null until the sender has offered a ring for the channel.
  std::unique_ptr<RingEnd> claim(ChannelId channel);
  // Hands back the rings that were offered for channels which nobody will claim.
  void decline(const RetiredChannels& retired);

 private:
  friend class RingEnd;

  void take_back(RingEnd& end) noexcept;
  void drop_surplus_spares() noexcept;

  std::mutex mutex_;
  std::list<Mapping> spare_;      // This rank's, closed at this end. Oldest first.
  std::list<Mapping> awaited_;    // The same, but their receivers hold slots or boards.
  std::list<Mapping> unclaimed_;  // The other rank's: free, or offered.
  Segment* their_segment_ = nullptr;
};

}  // namespace tutti::shm
