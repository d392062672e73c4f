// The transfers of one group call may overlap, which those of a batch of Tutti's must not. So a send whose buffer is
// overwritten reads a copy, and a receive that a later one overlaps lands aside. Pure.
//
// On a GPU the communicator keeps that memory until it is destroyed: at least 2 MiB, and up to four times the most that
// one group call has needed. nccl-tests' `sendrecv_perf -m 20` thus needs 19 more buffers at its largest size, and 20
// in place. HIP 5 cannot order graph replays, so there the program must order those with overlaps.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <map>
#include <span>
#include <vector>

namespace tutti::nccl {

class Snapshot {
 public:
  struct Copy {
    std::byte* place;  // In the program's memory.
    size_t offset;     // In the snapshot's.
    size_t bytes;
    tutti_type_t type = TUTTI_UINT8;  // A failed GPU call fills floating-point output with NaN.
  };

  // The batch must outlive it.
  Snapshot(std::span<tutti_transfer_t> batch, int own_rank);

  // 0 where nothing overlaps.
  size_t bytes() const { return bytes_; }
  // Into the snapshot before the batch, and out of it afterwards.
  std::span<const Copy> copies_in() const { return copies_in_; }
  std::span<const Copy> copies_out() const { return copies_out_; }
  // Points the transfers at their places in the snapshot.
  void redirect_to(std::byte* memory);

 private:
  using Transfers = std::vector<tutti_transfer_t*>;

  Transfers set_aside_overwritten(Transfers receives);
  Transfers list_moving_sends(std::span<tutti_transfer_t> batch, int own_rank) const;
  void copy_in(const Transfers& sends);
  size_t next_offset_for(const tutti_transfer_t* transfer) const;

  std::map<tutti_transfer_t*, size_t> offsets_;
  std::vector<Copy> copies_in_;
  std::vector<Copy> copies_out_;
  size_t bytes_ = 0;
};

}  // namespace tutti::nccl
