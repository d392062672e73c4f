// What a rank holds in a large job, and after many groups have come and gone.
#include <functional>
#include <numeric>
#include <optional>
#include <set>
#include <thread>

#include "api/boundary.h"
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
  EXPECT_LE(job.after_init.descriptors / size, 5);
  EXPECT_LE(job.after_init.heap_bytes / size, (40 << 10) + 48 * size);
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

// Only the control thread may count them. It does so on a message of a topic that host groups leave alone.
void count_connections_on_request(Control& control, int size, std::atomic<int>& count) {
  control.subscribe(Topic::gpu_position, [&control, size, &count](int, Reader&, const Descriptor&) {
    const auto is_connected = [&](int rank) { return control.socket_to(rank) != nullptr; };
    count = static_cast<int>(std::ranges::count_if(ranks_below(size), is_connected));
  });
  // Its lock publishes the handler.
  control.has_lost_a_rank();
}

TEST(LargeJobs, ShrinkOverFewConnectionsAlsoWithoutTheRootAndInnerNodes) {
  constexpr int size = 96, levels = 7;
  if (allow_most_descriptors() < size * 64L) GTEST_SKIP() << "The limit on open files is too low for this many ranks.";
  const std::set<int> gone{0, 1, 32, 48, 65};
  std::vector<int> staying = ranks_below(size);
  std::erase_if(staying, [&](int rank) { return gone.contains(rank); });
  std::vector<std::atomic<int>> connections(size);
  run({.size = size}, [&](const Rank& self) {
    if (gone.contains(self.rank)) return;
    Control& control = pin_group(self.world)->communicator().services().control;
    std::atomic<int>& count = connections[static_cast<size_t>(self.rank)];
    count_connections_on_request(control, size, count);
    tutti_group_t survivors = nullptr;
    int rank = 0, survivor_count = 0;
    ASSERT_OK(tutti_group_shrink(self.world, &survivors));
    tutti_group_rank(survivors, &rank);
    tutti_group_size(survivors, &survivor_count);
    ASSERT_EQ(survivor_count, staying.size());
    self.meet();
    control.post(staying[static_cast<size_t>(rank + 1) % staying.size()], Topic::gpu_position, {});
    while (count == 0) std::this_thread::sleep_for(1ms);
    // Each has its neighbours. The coordinator also stands in for the root, and is asked by those without ancestors.
    EXPECT_LE(count, (rank == 0 ? 4 : 2) * levels) << "rank " << self.rank;
    self.meet();
  });
}

// What the process gains over 500 cycles that follow a warm-up. Only rank 0 gets an answer.
std::optional<Usage> growth_over_cycles(const Rank& self, const std::function<void(int)>& run_cycle) {
  Usage warm;
  for (int cycle = 0; cycle < 600; ++cycle) {
    run_cycle(cycle);
    if (testing::Test::HasFatalFailure()) return std::nullopt;
    if (cycle != 100) continue;
    self.meet();
    if (self.rank == 0) warm = Usage::now();
    self.meet();
  }
  self.meet();
  std::optional<Usage> growth;
  if (self.rank == 0) growth = Usage::now() - warm;
  self.meet();
  return growth;
}

TEST(GroupCycles, OfShrinksLeaveNothingBehind) {
  run({.size = 3}, [](const Rank& self) {
    const std::optional<Usage> growth = growth_over_cycles(self, [&](int) {
      tutti_group_t group = nullptr, survivors = nullptr;
      ASSERT_OK(tutti_group_split(self.world, 0, 0, &group));
      ASSERT_OK(tutti_group_shrink(group, &survivors));
      ASSERT_OK(tutti_group_destroy(group));
      ASSERT_OK(tutti_group_destroy(survivors));
    });
    if (!growth) return;
    EXPECT_LE(growth->heap_bytes, 128 << 10);
  });
}

// The name is too long for a letter in shared memory in every third cycle, so both ways must keep one order.
TEST(GroupCycles, LeaveNothingBehind) {
  run({.size = 3}, [](const Rank& self) {
    const std::vector<int> ranks = ranks_below(self.size);
    const std::optional<Usage> growth = growth_over_cycles(self, [&](int cycle) {
      tutti_group_t group = nullptr;
      const std::string name(cycle % 3 == 0 ? 415 : 1, 'g');
      ASSERT_OK(cycle % 2 == 0 ? tutti_group_create(name.c_str(), ranks.data(), self.size, &group)
                               : tutti_group_split(self.world, 0, 0, &group));
      ASSERT_EQ(exercise({.count = cycle % 5 == 0 ? 9001U : 3U}, group), "");
      ASSERT_OK(tutti_group_destroy(group));
    });
    if (!growth) return;
    // Up to four spare rings in each direction may come late.
    EXPECT_LE(growth->descriptors, 4);
    EXPECT_LE(growth->mappings, 48);
    EXPECT_LE(growth->heap_bytes, 32 << 10);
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
