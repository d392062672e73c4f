// What a rank holds in a large job, and after many groups have come and gone.
#include <numeric>
#include <thread>

#include "runtime/exercise.h"
#include "runtime/job.h"
#include "scale/large_job.h"

namespace tutti::test {
namespace {

tutti_result_t create_group(const std::vector<int>& ranks, tutti_group_t* group) {
  return tutti_group_create("g", ranks.data(), static_cast<int>(ranks.size()), group);
}

std::vector<int> ranks_below(int size) {
  std::vector<int> ranks(static_cast<size_t>(size));
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

void expect_lean_job(int size) {
  constexpr long most_descriptors = 40;
  if (allow_most_descriptors() < size * 18L) GTEST_SKIP() << "The limit on open files is too low for this many ranks.";
  const LargeJob job = run_large_job(size);
  ASSERT_EQ(job.failure, "");
  EXPECT_LE(job.after_init.descriptors / size, 4);
  EXPECT_LE(job.after_init.heap_bytes / size, (32 << 10) + 48 * size);
  EXPECT_LE(job.at_end.descriptors / size, most_descriptors);
  EXPECT_LE(job.at_end.heap_bytes / size, (96 << 10) + 96 * size);
}

TEST(LargeJobs, Of96RanksHoldLittleForEach) { expect_lean_job(96); }
TEST(SlowLargeJobs, Of1024RanksHoldLittleForEach) { expect_lean_job(1024); }

TEST(LargeJobs, AFailedCreationReachesAllOverFewConnectionsAndARetryWorks) {
  constexpr int size = 64;
  if (allow_most_descriptors() < size * size) GTEST_SKIP() << "The limit on open files is too low for this many ranks.";
  const Usage before = Usage::now();
  run({.size = size}, [&](const Rank& self) {
    std::vector<int> ranks = ranks_below(size);
    if (self.rank == 45) std::swap(ranks[0], ranks[1]);
    if (self.rank % 10 == 9) std::this_thread::sleep_for(20ms);  // The others then retry before it has tried.
    tutti_group_t group = nullptr;
    EXPECT_ERROR(create_group(ranks, &group), TUTTI_ERROR_MISMATCH, "rank 45 listed the ranks 1,0,2-63");
    ASSERT_OK(create_group(ranks_below(size), &group));
    self.meet();
    if (self.rank == 0) {
      EXPECT_LT((Usage::now() - before).descriptors / size, size / 2);
    }
    self.meet();
  });
}

// The name is too long for a letter in shared memory in every third cycle, so both ways must keep one order.
TEST(GroupCycles, LeaveNothingBehind) {
  run({.size = 3}, [](const Rank& self) {
    const std::vector<int> ranks = ranks_below(self.size);
    Usage warm;
    for (int cycle = 0; cycle < 600; ++cycle) {
      tutti_group_t group = nullptr;
      const std::string name(cycle % 3 == 0 ? 415 : 1, 'g');
      ASSERT_OK(cycle % 2 == 0 ? tutti_group_create(name.c_str(), ranks.data(), self.size, &group)
                               : tutti_group_split(self.world, 0, 0, &group));
      ASSERT_EQ(exercise({.count = cycle % 5 == 0 ? 9001U : 3U}, group), "");
      ASSERT_OK(tutti_group_destroy(group));
      if (cycle != 100) continue;
      self.meet();
      if (self.rank == 0) warm = Usage::now();
      self.meet();
    }
    self.meet();
    if (self.rank == 0) {
      // Up to four spare rings in each direction may come late.
      const Usage growth = Usage::now() - warm;
      EXPECT_LE(growth.descriptors, 4);
      EXPECT_LE(growth.mappings, 48);
      EXPECT_LE(growth.heap_bytes, 32 << 10);
    }
    self.meet();
  });
}

TEST(GroupCycles, NeverShowAGroupWhatAnEarlierOneLeftUnread) {
  run({.size = 2}, [](const Rank& self) {
    for (int cycle = 0; cycle < 200; ++cycle) {
      tutti_group_t group = nullptr;
      ASSERT_OK(tutti_group_split(self.world, 0, 0, &group));
      // Messages of a slot each. The receiver takes none, one or two of the three.
      for (int message = 0; message < (self.rank == 0 ? 3 : cycle % 3); ++message) {
        const std::vector<int> sent(1000, cycle * 3 + message);
        std::vector<int> got(sent.size());
        ASSERT_OK(self.rank == 0 ? tutti_send(sent.data(), sent.size(), TUTTI_INT32, 1, group, nullptr)
                                 : tutti_recv(got.data(), got.size(), TUTTI_INT32, 0, group, nullptr));
        ASSERT_TRUE(self.rank == 0 || got == sent) << cycle;
      }
      ASSERT_OK(tutti_group_destroy(group));
    }
  });
}

TEST(GroupCycles, GiveBackTheRingsOfManyGroups) {
  run({.size = 2}, [](const Rank& self) {
    std::vector<tutti_group_t> groups(100);
    self.meet();
    const Usage before = Usage::now();
    for (tutti_group_t& group : groups) {
      ASSERT_OK(tutti_group_split(self.world, 0, 0, &group));
      ASSERT_OK(tutti_barrier(group, nullptr));
    }
    for (tutti_group_t group : groups) {
      ASSERT_OK(tutti_group_destroy(group));
      self.meet();
    }
    EXPECT_LT((Usage::now() - before).memory_files, 100) << "of 400";
    self.meet();
  });
}

}  // namespace
}  // namespace tutti::test
