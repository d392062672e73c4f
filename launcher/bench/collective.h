// What `tutti bench` can time, and how nccl-tests counts each one's size and bandwidth.
#pragma once

#include <span>

namespace tutti::bench {

enum class Pattern {
  all_reduce,
  reduce,
  broadcast,
  all_gather,
  reduce_scatter,
  all_to_all,
  gather,
  scatter,
  send_recv,
  barrier,
  scan,
  exclusive_scan,
  exchange  // As send_recv, but by two requests.
};

struct Collective {
  const char* name;
  Pattern pattern;
  bool uneven = false;

  bool scans() const { return pattern == Pattern::scan || pattern == Pattern::exclusive_scan; }
  // Whether the word "all" takes it.
  bool is_among_all() const { return !scans() && pattern != Pattern::exchange; }
  bool reduces() const {
    return pattern == Pattern::all_reduce || pattern == Pattern::reduce || pattern == Pattern::reduce_scatter ||
           scans();
  }
  bool rooted() const {
    return pattern == Pattern::reduce || pattern == Pattern::broadcast || pattern == Pattern::gather ||
           pattern == Pattern::scatter;
  }
  bool has_in_place_form() const {
    return pattern != Pattern::send_recv && pattern != Pattern::exchange && pattern != Pattern::barrier;
  }
  // The larger buffer holds a block for each rank, and the size on the command line is that of all blocks.
  bool has_blocks() const;
  // Bus bandwidth over algorithm bandwidth: the share of the size that the busiest link must carry.
  double bus_factor(int ranks) const;
};

std::span<const Collective> all_collectives();

}  // namespace tutti::bench
