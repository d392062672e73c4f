// A block of the emulated device: one thread, on which the lanes take turns as fibers. They run in a random order, each
// as far as it can, and the thread is delayed at random. So a missing wait or barrier gives wrong results.
#pragma once

#include <chrono>
#include <functional>

#include "emulated_memory.h"

namespace tutti::emulated {

class Lanes;

// As gpu/launches.h describes it.
struct Block {
  static constexpr uint32_t pauses_between_looks = 4;
  static constexpr uint32_t lane_count = 32;

  uint32_t index() const { return block; }
  uint32_t count() const { return blocks; }
  uint32_t lane() const { return own_lane; }
  static uint32_t lanes() { return lane_count; }
  bool any(bool holds) const;
  void pause() const;
  static uint64_t nanoseconds() {
    return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
  }
  template <class T>
  T* reach(T* pointer, size_t bytes) const {
    return static_cast<T*>(view->reach(pointer, bytes));
  }

  uint32_t block;
  uint32_t blocks;
  uint32_t own_lane;
  Lanes* all_lanes;
  KernelView* view;
};

using LaneBody = std::function<void(const Block&)>;

// Runs block `index` of `count` on this thread.
void run_block(int gpu, uint32_t index, uint32_t count, const LaneBody& body);

}  // namespace tutti::emulated
