// The analysis of waits, on reports that are far larger or more tangled than real ones.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "health/diagnosis.h"

namespace tutti::test {
namespace {

JobReport blocked_ranks(int count) {
  JobReport job;
  for (int rank = 0; rank < count; ++rank) job.ranks.push_back({.rank = rank, .is_blocked = true});
  return job;
}

// The rank has begun the first collective of that group, and waits there.
void add_wait(JobReport& job, int rank, uint64_t group, const std::vector<int>& peers) {
  Stall stall{.group_id = group};
  stall.call.kind = CallKind::barrier;
  stall.call.sequence = 1;
  for (const int peer : peers) stall.awaited.push_back({peer});
  job.ranks[rank].stalls.push_back(stall);
  job.ranks[rank].groups.push_back({.id = group, .begun = 1});
}

// In quadratic time this would take many minutes.
TEST(Waits, AreFollowedThroughALongChain) {
  constexpr int last = 50'000;
  JobReport job = blocked_ranks(last + 1);
  for (int rank = 0; rank < last; ++rank) add_wait(job, rank, rank, {rank + 1});
  EXPECT_FALSE(find_deadlock(job));
  const std::vector<Culprit> culprits = find_culprits(job);
  ASSERT_EQ(culprits.size(), 1U);
  EXPECT_EQ(std::ssize(culprits[0].waiting_ranks), last);
  add_wait(job, last, last, {last - 2});
  EXPECT_EQ(find_deadlock(job).value_or(Deadlock{}).waits.size(), 3U);
}

bool can_reach(const JobReport& job, int rank, uint64_t group, const std::set<int>& stuck, std::set<int>& seen) {
  const std::vector<Stall>& stalls = job.ranks[rank].stalls;
  const auto stall = std::ranges::find(stalls, group, &Stall::group_id);
  if (stall == stalls.end()) return stuck.contains(rank);
  return seen.insert(rank).second && std::ranges::any_of(stall->awaited, [&](const Awaited& awaited) {
           return can_reach(job, awaited.world_rank, group, stuck, seen);
         });
}

// By the definition, one round after the other.
bool has_cycle(const JobReport& job, bool total) {
  std::set<int> stuck;
  for (const RankReport& rank : job.ranks) {
    if (!rank.stalls.empty()) stuck.insert(rank.rank);
  }
  for (size_t round = 0; round < job.ranks.size(); ++round) {
    for (const RankReport& rank : job.ranks) {
      const auto hopeless = std::ranges::count_if(rank.stalls, [&](const Stall& stall) {
        std::set<int> seen;
        return can_reach(job, rank.rank, stall.group_id, stuck, seen);
      });
      if (hopeless < (total ? std::ssize(rank.stalls) : 1)) stuck.erase(rank.rank);
    }
  }
  return !stuck.empty();
}

TEST(Waits, FormACycleExactlyWhereTheDefinitionSaysSo) {
  constexpr int size = 6;
  std::mt19937 random(1);
  const auto any_rank = [&] { return static_cast<int>(random() % size); };
  for (int trial = 0; trial < 2000; ++trial) {
    JobReport job = blocked_ranks(size);
    for (int rank = 0; rank < size; ++rank) {
      for (uint64_t group = 0; group < 2; ++group) {
        if (random() % 5 < 3)
          add_wait(job, rank, group, trial % 2 == 0 ? std::vector{any_rank()} : std::vector{any_rank(), any_rank()});
      }
    }
    const std::optional<Deadlock> deadlock = find_deadlock(job);
    ASSERT_EQ(deadlock.has_value(), has_cycle(job, false)) << trial;
    ASSERT_EQ(deadlock && deadlock->is_total, has_cycle(job, true)) << trial;
  }
}

}  // namespace
}  // namespace tutti::test
