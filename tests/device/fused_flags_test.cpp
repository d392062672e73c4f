// The fused kernel's flags, in states that no test could reach by making calls.
#include <gtest/gtest.h>

#include <thread>

#include "emulated_kernel.h"
#include "emulated_memory.h"

namespace tutti::emulated {
namespace {

using namespace kernels::gpu;

class Pair {
 public:
  Pair() {
    for (uint32_t rank = 0; rank < 2; ++rank) {
      arenas_[rank] = static_cast<Arena*>(allocate(0, sizeof(Arena)));
      pages_[rank] = static_cast<StatusPage*>(allocate(0, sizeof(StatusPage) + 2 * sizeof(PeerPage)));
      ledgers_[rank] = static_cast<Ledger*>(allocate(0, sizeof(Ledger)));
      buffers_[rank] = static_cast<uint8_t*>(allocate(0, shot_bytes));
    }
  }
  ~Pair() {
    for (uint32_t rank = 0; rank < 2; ++rank) {
      for (void* memory : std::initializer_list<void*>{arenas_[rank], pages_[rank], ledgers_[rank], buffers_[rank]})
        release(memory);
    }
  }

  Channel& channel(uint32_t rank) const {
    return static_cast<Arena*>(translate(0, arenas_[rank], sizeof(Arena)))->channels[0];
  }
  uint8_t* buffer(uint32_t rank) const { return static_cast<uint8_t*>(translate(0, buffers_[rank], shot_bytes)); }

  void set_ended_calls(uint64_t calls) const {
    for (Ledger* ledger : ledgers_) static_cast<Ledger*>(translate(0, ledger, sizeof(Ledger)))->blocks[0] = calls << 1;
  }

  // Rank 0 broadcasts `bytes` bytes of this value.
  void broadcast(uint8_t value, size_t bytes) const {
    std::fill_n(buffer(0), bytes, value);
    std::vector<std::jthread> ranks;
    for (uint32_t rank = 0; rank < 2; ++rank) {
      const FusedCall call{.group = {pages_[rank], ledgers_[rank], rank, 2},
                           .arenas = {arenas_[0], arenas_[1]},
                           .in = buffers_[rank],
                           .out = buffers_[rank],
                           .senders = 1,
                           .receivers = 3,
                           .segment_bytes = bytes,
                           .block_bytes = shot_bytes,
                           .is_one_shot = true};
      ranks.emplace_back([call] { run_launch(0, 1, {.kernel = Kernel::fused, .fused = call}); });
    }
  }

 private:
  Arena* arenas_[2];
  StatusPage* pages_[2];
  Ledger* ledgers_[2];
  uint8_t* buffers_[2];
};

TEST(FusedFlags, AreRightWhereTheyWrap) {
  const Pair pair;
  for (const uint64_t wrap : {uint64_t{1} << 31, uint64_t{1} << 32}) {
    pair.set_ended_calls(wrap - 4);
    for (uint8_t call = 1; call < 9; ++call) {
      pair.broadcast(call, shot_bytes);
      EXPECT_EQ(pair.buffer(1)[shot_bytes - 1], call);
    }
  }
}

TEST(FusedFlags, OfOldCallsAreClearedBeforeTheyRepeat) {
  const Pair pair;
  const auto old_flags = [&] {
    int count = 0;
    for (const auto& inboxes : pair.channel(1).inboxes) count += inboxes[0].data[100].halves[0] != 0 ? 1 : 0;
    return count;
  };
  pair.set_ended_calls(10);
  for (int call = 0; call < 2; ++call) pair.broadcast(1, shot_bytes);
  ASSERT_EQ(old_flags(), 2);
  pair.set_ended_calls((uint64_t{1} << 31) - 2);
  for (int call = 0; call < 4; ++call) pair.broadcast(2, 8);
  EXPECT_EQ(old_flags(), 0);
}

}  // namespace
}  // namespace tutti::emulated
