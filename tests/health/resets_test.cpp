// Connections between hosts, for data and for control, are reset. No call may notice.
#include "runtime/resets.h"

#include <numeric>

#include "api/boundary.h"
#include "runtime/exercise.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

const Job two_hosts{.size = 2, .settings = {"TUTTI_NET_PLUGIN=socket"}, .hosts = {0, 1}};

void reset_all() {
  std::mt19937 random;
  EXPECT_GT(reset_connections(random, 1), 0);
}

// The counts stay the same for several steps, so that only the data tells a repeated message from the next.
void make_calls_under_resets(unsigned seed, int least_resets) {
  const int size = 2 + static_cast<int>(seed % 3);
  Job job = Transport{"", two_hosts.settings, seed % 2 == 0 ? size : 2}.job(size);
  run(job, [&](const Rank& self) {
    std::optional<Resets> resets;
    if (self.rank == 0) resets.emplace(seed);
    tutti_group_t half = nullptr;
    ASSERT_OK(tutti_group_split(self.world, 0, -self.rank, &half));
    std::mt19937 random(seed);
    const std::vector<Kind> kinds = all_kinds();
    for (int goes_on = 1, step = 0; goes_on != 0;) {
      const size_t count = (size_t{1} << random() % 18) + random() % 100;
      for (int repeat = 0; repeat < 3; ++repeat, ++step) {
        std::vector<int> values(count, step + self.rank);
        ASSERT_OK(tutti_all_reduce(values.data(), values.data(), count, TUTTI_INT32, TUTTI_SUM, self.world, nullptr));
        ASSERT_TRUE(values == std::vector<int>(count, size * step + size * (size - 1) / 2)) << "seed " << seed;
      }
      ASSERT_EQ(exercise({.kind = kinds[random() % kinds.size()], .count = count / 4}, half), "") << "seed " << seed;
      if (resets) goes_on = resets->count() < least_resets ? 1 : 0;
      ASSERT_OK(tutti_broadcast(&goes_on, &goes_on, 1, TUTTI_INT32, 0, self.world, nullptr));
    }
    resets.reset();
    EXPECT_OK(tutti_barrier(self.world, nullptr));
  });
}

TEST(Resets, AtAnyMomentFailNoCall) {
  for (unsigned seed = 0; seed < 6; ++seed) make_calls_under_resets(seed, 25);
}

TEST(SlowResets, ThreeHundredSeeds) {
  for (unsigned seed = 100; seed < 400; ++seed) make_calls_under_resets(seed, 60);
}

TEST(Resets, LoseNoMessageOfASenderThatHasGoneOnComputing) {
  run(two_hosts, [](const Rank& self) {
    ASSERT_OK(tutti_barrier(self.world, nullptr));
    int value = self.rank == 0 ? 42 : 0;
    if (self.rank == 0) {
      ASSERT_OK(tutti_broadcast(&value, &value, 1, TUTTI_INT32, 0, self.world, nullptr));
      reset_all();
    }
    self.meet();
    if (self.rank == 1) {
      EXPECT_OK(tutti_broadcast(&value, &value, 1, TUTTI_INT32, 0, self.world, nullptr));
    }
    EXPECT_EQ(value, 42);
    self.meet();
  });
}

// The sender may find the acknowledgement and the end of the connection at one look.
TEST(Resets, AreNotSuspectedWhereTheReceiverOfALongMessageFinalizesAtOnce) {
  for (int round = 0; round < 10; ++round) {
    run(two_hosts, [](const Rank& self) {
      std::vector<int> values(100000, self.rank);
      EXPECT_OK(tutti_broadcast(values.data(), values.data(), values.size(), TUTTI_INT32, 0, self.world, nullptr));
      EXPECT_EQ(values.back(), 0);
    });
  }
}

TEST(Resets, DoNotMakeARankThatFinalizesPassForDead) {
  for (int round = 0; round < 10; ++round) {
    run(two_hosts, [](const Rank& self) {
      Control& control = pin_group(self.world)->communicator().services().control;
      ASSERT_OK(tutti_barrier(self.world, nullptr));
      self.meet();
      if (self.rank == 1) return reset_all();
      while (!control.departure_of(1)) std::this_thread::sleep_for(1ms);
      EXPECT_STREQ(control.departure_of(1)->cause.what(), "has finalized");
    });
  }
}

TEST(Resets, KeepTheOrderOfMoreMessagesThanTheStoreHolds) {
  run(two_hosts, [](const Rank& self) {
    std::vector<int> values(1000);
    for (int message = 0; message < 2000; ++message) {
      const size_t count = message < 1000 ? 1 : values.size();
      if (self.rank == 0) {
        std::iota(values.begin(), values.end(), message);
        ASSERT_OK(tutti_send(values.data(), count, TUTTI_INT32, 1, self.world, nullptr));
        if (message % 500 == 400) reset_all();
      } else {
        ASSERT_OK(tutti_recv(values.data(), count, TUTTI_INT32, 0, self.world, nullptr));
        ASSERT_EQ(values[count - 1], message + static_cast<int>(count) - 1);
      }
    }
    EXPECT_OK(tutti_barrier(self.world, nullptr));
  });
}

TEST(Resets, DoNotMakeAShrinkLeaveALivingRankOut) {
  run(two_hosts, [](const Rank& self) {
    ASSERT_OK(tutti_barrier(self.world, nullptr));
    self.meet();
    if (self.rank == 0) reset_all();
    self.meet();
    tutti_group_abort(self.world, "to shrink");
    tutti_group_t survivors = nullptr;
    int size = 0;
    ASSERT_OK(tutti_group_shrink(self.world, &survivors));
    EXPECT_OK(tutti_group_size(survivors, &size));
    EXPECT_EQ(size, 2);
    EXPECT_EQ(exercise({.count = 100000}, survivors), "");
  });
}

// Whatever the failed calls had under way must neither reach the other group nor hold it up.
TEST(Resets, BesideAbortedGroupsLeaveTheOthersWorking) {
  run(two_hosts, [](const Rank& self) {
    std::optional<Resets> resets;
    ASSERT_OK(tutti_barrier(self.world, nullptr));
    if (self.rank == 0) resets.emplace(1);
    for (int round = 0; round < 20; ++round) {
      tutti_group_t side = nullptr;
      ASSERT_OK(tutti_group_split(self.world, 0, 0, &side));
      std::jthread aborter([&] {
        std::this_thread::sleep_for(round * 1ms);
        if (self.rank == round % 2) tutti_group_abort(side, "given up");
      });
      for (int step = 0;; ++step) {
        std::vector<int> values(500000, step);
        if (tutti_all_reduce(values.data(), values.data(), values.size(), TUTTI_INT32, TUTTI_SUM, side, nullptr) !=
            TUTTI_SUCCESS)
          break;
        ASSERT_TRUE(values == std::vector<int>(values.size(), 2 * step));
      }
      aborter.join();
      EXPECT_EQ(tutti_group_status(side), TUTTI_ERROR_ABORTED);
      tutti_group_destroy(side);
      ASSERT_EQ(exercise({.count = 70000}, self.world), "");
    }
    resets.reset();
    EXPECT_OK(tutti_barrier(self.world, nullptr));
  });
}

}  // namespace
}  // namespace tutti::test
