// Memory as one block sees it, which is as weak as CUDA's rules allow.
//
// Writes are held back, and reach memory in a random order. A word's does so by itself, sooner or later; data waits for
// a fence, for the block's end, or until its room here is needed. A fence covers its lane's writes, and those of all
// lanes before the last barrier. Atomic operations act on memory at once.
//
// Reads of places that were read before may be stale: as old as the last fence, or the block's start. A word catches up
// with the next read; data only with a fence for the whole system.
//
// No place may be used both for words and for data. TUTTI_TEST_STRONG_MEMORY=1 turns all this off, which tells a
// missing fence from other faults.
#pragma once

#include <array>
#include <functional>
#include <random>
#include <utility>
#include <vector>

#include "emulated_memory.h"
#include "gpu/emulation.h"

namespace tutti::emulated {

// While it lives, the blocks that run on this thread call it whenever a write has reached memory, and before they use a
// word. It sees memory as it is. So a test can play the host or another GPU at every such moment.
class Observer {
 public:
  explicit Observer(std::function<void()> look);
  ~Observer();
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;

  static void call();

 private:
  std::function<void()> look_;
};

class WeakMemory {
 public:
  explicit WeakMemory(uint32_t seed) : random_(seed) {}

  // Between these two, this thread's calls of gpu/emulation.h come here.
  void begin_block(KernelView& view);
  void end_block();

  void set_lane(uint32_t lane) { lane_ = lane; }
  void pass_barrier();
  // Lets each word that is held back go with a chance of one in this.
  void leak_words(uint32_t odds);
  // Since the last call.
  bool has_caught_up() { return std::exchange(has_caught_up_, false); }

  void fence(kernels::gpu::emulation::Scope scope);
  void load(void* value, const void* from, size_t bytes);
  void store(void* to, const void* value, size_t bytes);
  uint64_t read_word(const uint64_t& word);
  void write_word(uint64_t& word, uint64_t value);
  void settle(uint64_t& word);

 private:
  static constexpr size_t line_bytes = 16;
  static constexpr uint32_t any_lane = ~uint32_t{0};

  // A word, or an aligned stretch of data.
  struct Copy {
    std::byte* address = nullptr;
    std::array<uint64_t, 2> words{};
    std::byte* bytes() { return reinterpret_cast<std::byte*>(words.data()); }
  };
  struct Write : Copy {
    uint32_t mask = 0;  // Of the bytes that are held back.
    uint32_t lane = 0;
    uint32_t barriers = 0;
    bool is_word = false;
    bool is_listed = false;
  };
  template <size_t copy_bytes, size_t write_count, size_t read_count>
  struct Cache {
    Write& write_for(const void* address) {
      return writes[reinterpret_cast<size_t>(address) / copy_bytes % write_count];
    }
    // A prime count spreads places whose distance is a power of two.
    Copy& read_for(const void* address) { return reads[reinterpret_cast<size_t>(address) / copy_bytes % read_count]; }

    std::array<Write, write_count> writes;
    std::array<Copy, read_count> reads;
    std::vector<Write*> listed;  // Every write that is held back, and some that have gone.
  };

  bool one_in(uint32_t odds) { return random_() / 16 % odds == 0; }
  void hold(Write& write, std::byte* address, std::vector<Write*>& listed);
  void commit(Write& write);
  void commit_in_any_order(bool of_all_lanes);
  void refresh(kernels::gpu::emulation::Scope scope);

  Cache<sizeof(uint64_t), 256, 127> words_;
  Cache<line_bytes, 256, 127> data_;
  std::vector<Write*> due_;
  KernelView* view_ = nullptr;
  uint64_t unmappings_ = 0;
  uint32_t lane_ = 0;
  uint32_t barriers_ = 0;
  bool has_caught_up_ = false;
  std::minstd_rand random_;
};

}  // namespace tutti::emulated
