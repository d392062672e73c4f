// Runs any plan on host buffers, over any links, round by round and pass by pass.
//
// Like every executor on the host, it is for the holder of the turn and goes in steps. step() works until it has to
// wait for the workspace's transfers, and is called again once they are done. It returns false when the call is
// complete.
#pragma once

#include "engine/host/layout.h"
#include "engine/turn.h"

namespace tutti {

class MessageCall {
 public:
  // Its messages carry the turn's signature, which may be that of a call that this one is part of.
  MessageCall(Turn& turn, const Call& call, const Decision& decision);

  bool step();

 private:
  void scale_input();
  void add_messages(const plan::Step& step, uint32_t piece) const;
  void run_local(const plan::Step& step, uint32_t piece) const;
  void fold_left(std::byte* to, size_t bytes) const;
  std::byte* find_scratch(size_t bytes);

  Turn& turn_;
  const Call& call_;
  const plan::Plan& plan_;
  kernels::Reduce reduce_;
  size_t scaled_chunks_;  // PreMulSum's input, which follows the plan's scratch chunks.
  Layout layout_;
  size_t round_ = 0;
  // A user operator's two partial results, one after the other.
  std::byte* partial_results_ = nullptr;
  size_t strip_bytes_ = 0;

  BufferPool::Lease large_scratch_;
  Mapping huge_scratch_;
  alignas(cache_line_bytes) std::array<std::byte, 4096> small_scratch_;
};

}  // namespace tutti
