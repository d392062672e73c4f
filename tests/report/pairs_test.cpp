// The order of the pairs' tests, and which pairs count as slow.
#include <gtest/gtest.h>

#include <deque>
#include <map>
#include <set>

#include "report/compare.cpp"
#include "report/rounds.h"

namespace tutti::report {
namespace {

// Plays the schedule: in each step, every two hosts that wait for each other meet.
TEST(Rounds, EveryPairMeetsOnceWithinAsManyStepsAsHosts) {
  std::vector<int> members;
  for (int count = 1; count <= 33; ++count) {
    members.push_back(count * count);
    std::map<int, std::deque<int>> queues;
    for (const int rank : members) {
      for (const int partner : all_partners(members, rank)) queues[rank].push_back(partner);
    }
    std::multiset<std::pair<int, int>> met;
    for (int step = 0; step < count; ++step) {
      std::vector<int> busy;
      for (const auto& [rank, queue] : queues) {
        if (queue.empty() || queues[queue[0]].empty() || queues[queue[0]][0] != rank) continue;
        busy.push_back(rank);
        met.emplace(rank, queue[0]);
      }
      for (const int rank : busy) queues[rank].pop_front();
    }
    for (const int first : members) {
      for (const int second : members) ASSERT_EQ(met.count({first, second}), first == second ? 0U : 1U) << count;
    }
  }
}

TEST(SlowPairs, OneBadHostOfThreeIsFoundThoughItSpoilsMostPairs) {
  std::vector<Pair> pairs = {{"a", "b", "", 20e-6, 1e9, 1e9},
                             {"a", "c", "", 90e-6, 1e9, 1e8},
                             {"b", "c", "", 900e-6, 1e8, 1e9},
                             {"c", "d", "blocked"}};
  mark_slow_pairs(pairs);
  EXPECT_EQ(pairs[0].status(), Status::okay);
  EXPECT_TRUE(pairs[1].has_low_bandwidth && !pairs[1].has_high_latency);
  EXPECT_TRUE(pairs[2].has_low_bandwidth && pairs[2].has_high_latency);
  EXPECT_FALSE(pairs[3].has_low_bandwidth);
}

}  // namespace
}  // namespace tutti::report
