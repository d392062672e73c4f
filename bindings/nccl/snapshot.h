// Programs send from buffers that the same group call receives into, which a batch of Tutti's must not. Those sends
// read a copy instead. Pure.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <span>
#include <vector>

namespace tutti::nccl {

class Snapshot {
 public:
  struct Copy {
    std::byte* from;
    size_t offset;  // In the snapshot's memory.
    size_t bytes;
  };

  // The batch must outlive it.
  Snapshot(std::span<tutti_transfer_t> batch, int own_rank);

  // 0 where no send is overwritten.
  size_t bytes() const { return copies_.empty() ? 0 : copies_.back().offset + copies_.back().bytes; }
  std::span<const Copy> copies() const { return copies_; }
  // Points the sends at their copies.
  void redirect_to(std::byte* memory);

 private:
  std::vector<tutti_transfer_t*> sends_;  // By address, as are the copies.
  std::vector<Copy> copies_;
};

}  // namespace tutti::nccl
