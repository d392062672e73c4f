// The rings between this rank and one other of its host. A ring outlives its group: both ends keep it mapped, and the
// sender offers it for the next channel by writing that channel into it, where the receiver finds it. So only a new
// ring needs the kernel and the control threads. Any thread may call. The pool outlives its ends.
#pragma once

#include <list>
#include <memory>
#include <mutex>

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

  // The receiver's side. The segment outlives the pool.
  void accept(const Descriptor& file, Segment& their_segment, bool can_read_process);
  // Null until the sender has offered a ring for the channel.
  std::unique_ptr<RingEnd> claim(ChannelId channel);
  // Hands back the rings that were offered for channels which nobody will claim.
  void decline(const RetiredChannels& retired);

 private:
  friend class RingEnd;

  void take_back(RingEnd& end) noexcept;

  std::mutex mutex_;
  std::list<Mapping> spare_;      // This rank's, closed at this end. Oldest first.
  std::list<Mapping> unclaimed_;  // The other rank's: free, or offered.
  Segment* their_segment_ = nullptr;
};

}  // namespace tutti::shm
