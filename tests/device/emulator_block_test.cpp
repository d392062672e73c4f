// The lanes of an emulated block, and how they see memory.
#include <sys/resource.h>

#include <set>

#include "emulated_block.h"
#include "emulated_weak_memory.h"
#include "emulator_test.h"
#include "gpu/packs.h"
#include "on_device.h"

namespace tutti::emulated {
namespace {

using namespace kernels::gpu;
using EmulatedBlock = test::EmulatorTest;
using Word = OnDevice<uint64_t>;

void run(const LaneBody& body) { run_block(0, 0, 1, body); }
void run_on_one_lane(const LaneBody& body) {
  run([&](const Block& block) {
    if (block.lane() == 0) body(block);
  });
}

uint64_t& word_in(const Block& block, const Word& word) { return *block.reach(word.address, sizeof(uint64_t)); }
void store(const Block& block, const Word& word, uint64_t value) {
  store_pack<uint64_t, 1>(&word_in(block, word), 0, {value});
}
uint64_t load(const Block& block, const Word& word) {
  return load_pack<uint64_t, 1>(&word_in(block, word), 0).elements[0];
}

TEST_F(EmulatedBlock, LanesMeetAtBarriersInChangingOrders) {
  std::vector<uint32_t> arrivals;
  run([&](const Block& block) {
    for (uint32_t round = 0; round < 64; ++round) {
      arrivals.push_back(block.lane());
      EXPECT_EQ(block.any(block.lane() == round), round < 32);
      EXPECT_GE(arrivals.size(), (round + 1) * 32);
    }
  });
  std::set<uint32_t> firsts;
  for (size_t i = 0; i < arrivals.size(); i += 32) firsts.insert(arrivals[i]);
  EXPECT_GT(firsts.size(), 1U);
}

TEST_F(EmulatedBlock, ABarrierThatSomeLanesMissIsAFault) {
  EXPECT_DEATH(run_on_one_lane([](const Block& block) { block.any(false); }), "others wait at a barrier");
}

TEST_F(EmulatedBlock, AWaitWithBarriersBetweenItsTurnsSleeps) {
  const auto sleeps = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
  };
  // Some systems do not count them.
  const auto at_first = sleeps();
  std::this_thread::sleep_for(test::a_while);
  if (sleeps() == at_first) GTEST_SKIP() << "This system does not count a thread's sleeps.";
  constexpr int turns = 1000;
  const auto before = sleeps();
  run([&](const Block& block) {
    for (int turn = 0; turn < turns; ++turn) {
      if (block.lane() == 0) block.pause();
      block.any(false);
      block.any(true);
    }
  });
  EXPECT_GT(sleeps() - before, turns / 10);
}

TEST_F(EmulatedBlock, AFenceCoversOtherLanesWritesOnlyAfterABarrier) {
  const Word word;
  bool is_stored = false;
  run([&](const Block& block) {
    if (block.lane() == 1) {
      store(block, word, 7);
      is_stored = true;
    } else if (block.lane() == 0) {
      while (!is_stored) block.pause();
      fence();
      EXPECT_EQ(*word, 0U);
    }
    block.any(false);
    if (block.lane() != 0) return;
    EXPECT_EQ(load(block, word), 7U);
    EXPECT_EQ(*word, 0U);
    fence();
    EXPECT_EQ(*word, 7U);
  });
}

TEST_F(EmulatedBlock, DataStaysStaleUntilAFenceForTheSystem) {
  const Word word;
  run_on_one_lane([&](const Block& block) {
    load(block, word);
    *word = 7;
    fence_within_gpu();
    EXPECT_EQ(load(block, word), 0U);
    fence();
    EXPECT_EQ(load(block, word), 7U);
  });
}

TEST_F(EmulatedBlock, TheHalvesOfALineArriveInEitherOrder) {
  const OnDevice<Line> line;
  std::set<std::pair<bool, bool>> seen;
  const Observer observer([&] { seen.emplace(line->halves[0] != 0, line->halves[1] != 0); });
  for (int trial = 0; trial < 200; ++trial) {
    line.clear();
    run_on_one_lane([&](const Block& block) { write_line(*block.reach(line.address, sizeof(Line)), 1, 1); });
  }
  EXPECT_EQ(seen.size(), 4U);
}

TEST_F(EmulatedBlock, AMisalignedAccessIsAFault) {
  const OnDevice<std::array<uint8_t, 32>> bytes;
  const auto body = [&](const Block& block) { load_words<uint8_t>(block.reach(bytes.address, 32), 8); };
  EXPECT_DEATH(run(body), "misaligned");
}

TEST_F(EmulatedBlock, AWriteThatIsHeldBackNeedsItsMemoryToStay) {
  const auto body = [](const Block& block) { store(block, Word(), 7); };
  EXPECT_DEATH(run_on_one_lane(body), "unmapped while a kernel used it");
}

}  // namespace
}  // namespace tutti::emulated
