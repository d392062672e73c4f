#include "emulated_kernel.h"

#include <condition_variable>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

#include "device/backoff.h"
#include "emulated_memory.h"
#include "gpu/fused_collective.h"
#include "gpu/stages.h"

namespace tutti::emulated {
namespace {

using namespace kernels::gpu;

constexpr uint32_t lane_count = 2;

class Barrier {
 public:
  bool any(bool holds) {
    std::unique_lock lock(mutex_);
    const uint64_t round = round_;
    votes_[round % 2] |= holds;
    if (++arrived_ == lane_count) {
      arrived_ = 0;
      votes_[++round_ % 2] = false;
      passed_.notify_all();
    }
    passed_.wait(lock, [&] { return round_ != round; });
    return votes_[round % 2];
  }

 private:
  std::mutex mutex_;
  std::condition_variable passed_;
  uint64_t round_ = 0;
  uint32_t arrived_ = 0;
  bool votes_[2] = {};
};

struct Block {
  static constexpr uint32_t pauses_between_looks = 4;

  uint32_t index() const { return block; }
  uint32_t count() const { return blocks; }
  uint32_t lane() const { return own_lane; }
  static uint32_t lanes() { return lane_count; }
  bool any(bool holds) const {
    const bool result = barrier.any(holds);
    backoff.note_progress();
    if (random() % 16 == 0) std::this_thread::sleep_for(random() % 200 * 1us);
    return result;
  }
  void pause() const { backoff.pause(); }
  template <class T>
  T* reach(T* pointer, size_t bytes) const {
    return static_cast<T*>(emulated::reach(gpu, pointer, bytes));
  }

  int gpu;
  uint32_t block;
  uint32_t blocks;
  uint32_t own_lane;
  Barrier& barrier;
  mutable std::minstd_rand random;
  mutable device::Backoff backoff;
};

// Runs `resident` blocks at a time.
template <class Room, class Argument>
std::function<void()> prepare(int gpu, uint32_t blocks, uint32_t resident, const void* bytes,
                              void (*body)(const Block&, Room&, const Argument&)) {
  return [=, argument = *static_cast<const Argument*>(bytes)] {
    thread_local std::minstd_rand seeds(1);
    std::vector<Room> rooms(blocks);
    std::vector<Barrier> barriers(blocks);
    std::vector<std::jthread> threads;
    for (uint32_t thread = 0; thread < resident * lane_count; ++thread) {
      threads.emplace_back([&, thread, seed = seeds() >> 3] {
        for (uint32_t block = thread / lane_count; block < blocks; block += resident)
          body({gpu, block, blocks, thread % lane_count, barriers[block], std::minstd_rand(seed + block)}, rooms[block],
               argument);
      });
    }
  };
}

}  // namespace

std::function<void()> prepare_kernel(int gpu, Kernel kernel, uint32_t blocks, const void* argument) {
  if (kernel == Kernel::local) return prepare(gpu, blocks, 1, argument, run_local<Block>);
  if (blocks > multiprocessors) fault("more blocks than can be resident", nullptr, blocks);
  return kernel == Kernel::fused ? prepare(gpu, blocks, blocks, argument, run_fused<Block>)
                                 : prepare(gpu, blocks, blocks, argument, run_stages<Block>);
}

}  // namespace tutti::emulated
