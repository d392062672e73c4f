// Runs any plan on host buffers, over any links.
//
// Like every executor on the host, it is for the holder of the turn and goes in steps. step() works until it has to
// wait for the workspace's transfers, and is called again once they are done. It returns false when the call is
// complete.
#pragma once

#include "engine/walk.h"

namespace tutti {

class MessageCall {
 public:
  // Its messages carry the turn's signature, which may be that of a call that this one is part of.
  MessageCall(Turn& turn, const Call& call, const Decision& decision);

  bool step() { return walk_.next_round(*this); }

 private:
  friend class Walk;

  void scale(std::byte* to, const std::byte* from, size_t count) const;
  std::vector<Transfer>& messages() const { return turn_.workspace.transfers; }
  static void place(Transfer& transfer) { Turn::place(transfer); }
  void start_messages() const;
  static void copy(std::byte* to, const std::byte* from, size_t bytes) { std::memcpy(to, from, bytes); }
  std::vector<kernels::Operand>& operands() const { return turn_.workspace.operands; }
  void reduce(std::byte* to, size_t bytes) const;
  void fold_left(std::byte* to, size_t bytes) const;
  std::byte* find_scratch(size_t bytes);

  Turn& turn_;
  const Call& call_;
  kernels::Reduce reduce_;
  Walk walk_;
  // A user operator's two partial results, one after the other.
  std::byte* partial_results_ = nullptr;
  size_t strip_bytes_ = 0;

  BufferPool::Lease large_scratch_;
  Mapping huge_scratch_;
  alignas(cache_line_bytes) std::array<std::byte, 4096> small_scratch_;
};

}  // namespace tutti
