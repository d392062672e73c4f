// What `tutti bench` can time, and how nccl-tests counts each one's size and bandwidth.
#pragma once

#include <span>

namespace tutti::bench {

enum class Pattern {
  kAllReduce,
  kReduce,
  kBroadcast,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kGather,
  kScatter,
  kSendRecv,
  kBarrier
};

struct Collective {
  const char* name;
  Pattern pattern;
  bool uneven = false;

  bool reduces() const {
    return pattern == Pattern::kAllReduce || pattern == Pattern::kReduce || pattern == Pattern::kReduceScatter;
  }
  bool rooted() const {
    return pattern == Pattern::kReduce || pattern == Pattern::kBroadcast || pattern == Pattern::kGather ||
           pattern == Pattern::kScatter;
  }
  bool has_in_place_form() const { return pattern != Pattern::kSendRecv && pattern != Pattern::kBarrier; }
  // The larger buffer holds a block for each rank, and the size on the command line is that of all blocks.
  bool has_blocks() const;
  // Bus bandwidth over algorithm bandwidth: the share of the size that the busiest link must carry.
  double bus_factor(int ranks) const;
};

std::span<const Collective> all_collectives();

}  // namespace tutti::bench
