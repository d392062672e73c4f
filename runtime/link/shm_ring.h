// One end of a ring in shared memory. The end that closes last frees the slots of the cells that were never read.
#pragma once

#include "link/shm_layout.h"

namespace tutti::shm {

class RingEnd {
 public:
  // The segment is the sender's, and outlives this.
  RingEnd(const Descriptor& file, Segment& segment)
      : mapping_(Mapping::shared(file, 0, sizeof(Ring), Mapping::Access::read_write)), segment_(segment) {}
  RingEnd(const RingEnd&) = delete;
  RingEnd& operator=(const RingEnd&) = delete;

  ~RingEnd() {
    // Acquire and release: the end that closes last sees all that the other did.
    if (ring().closed_ends.fetch_add(1, std::memory_order_acq_rel) == 0) return;
    uint32_t position = first_position + ring().consumed.load(std::memory_order_relaxed);
    for (uint32_t i = 0; i < cell_count; ++i, ++position) {
      const Cell& cell = ring().at(position);
      if (cell.stamp.load(std::memory_order_relaxed) != position + 1) return;
      if (cell.carrier == Carrier::slot && cell.reference.where < slot_count) {
        segment_.slot_states[cell.reference.where].busy.store(0, std::memory_order_release);
      }
    }
  }

  Ring& ring() const { return *reinterpret_cast<Ring*>(mapping_.data()); }
  Segment& segment() const { return segment_; }

 private:
  Mapping mapping_;
  Segment& segment_;
};

}  // namespace tutti::shm
