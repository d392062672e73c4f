// The writer of shared lines, and its choice between two ways.
#include "link/shm/writer.h"

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

namespace tutti::shm {
namespace {

// The mean cost of so many writes. Every seventh loses its core.
double mean_cost(WayChooser& chooser, int writes, float first, float second) {
  double sum = 0;
  for (int write = 0; write < writes; ++write) {
    const float cost = chooser.takes_second() ? second : first;
    if (chooser.is_next_timed()) chooser.note_cost(write % 7 == 0 ? 1000 * cost : cost);
    sum += cost;
  }
  return sum / writes;
}

TEST(WayChooser, LosesLittleToItsTrials) {
  for (const float worse : {1.1F, 2.0F, 4.0F}) {
    WayChooser one, other;
    EXPECT_LT(mean_cost(one, 100'000, 1, worse), 1.015) << worse;
    EXPECT_LT(mean_cost(other, 100'000, worse, 1), 1.015) << worse;
  }
}

TEST(WayChooser, LeavesAWayThatHasBecomeSlowAndComesBackToIt) {
  WayChooser chooser;
  mean_cost(chooser, 1000, 1, 2);
  EXPECT_LT(mean_cost(chooser, 1000, 4, 2), 2.25);
  mean_cost(chooser, 5000, 1, 2);
  EXPECT_LT(mean_cost(chooser, 1000, 1, 2), 1.05);
}

TEST(WayChooser, DoesNotHoldOnToWhatAWayCostInOtherCalls) {
  WayChooser chooser;
  mean_cost(chooser, 1000, 10, 20);
  mean_cost(chooser, 400, 2, 1);
  EXPECT_LT(mean_cost(chooser, 1000, 2, 1), 1.05);
}

TEST(SharedWriter, WritesItsBytesAndNoOthersInBothWays) {
  std::vector<uint8_t> from(41'000);
  std::iota(from.begin(), from.end(), 0);
  for (const size_t bytes : {0, 63, 64, 2081, 8192, 40'001}) {
    SharedWriter writer;
    // The second way is tried from the 33rd write on.
    for (size_t write = 0; write < 70; ++write) {
      alignas(64) std::array<uint8_t, 40'200> to{};
      auto right = to;
      std::copy_n(from.data() + write, bytes, right.data() + 64);
      writer.write(reinterpret_cast<std::byte*>(to.data() + 64), reinterpret_cast<std::byte*>(from.data() + write),
                   bytes);
      ASSERT_EQ(to, right) << bytes << " bytes in write " << write;
    }
  }
}

}  // namespace
}  // namespace tutti::shm
