// Survivors agree on one group. Ranks here leave by finalizing; tests/chaos kills and stops real processes.
#include <mutex>
#include <semaphore>
#include <set>
#include <thread>

#include "api/boundary.h"
#include "runtime/exercise.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

std::vector<int> world_ranks_of(tutti_group_t group) {
  int size = 0;
  EXPECT_OK(tutti_group_size(group, &size));
  std::vector<int> ranks(static_cast<size_t>(size));
  for (int rank = 0; rank < size; ++rank) tutti_group_to_world_rank(group, rank, &ranks[static_cast<size_t>(rank)]);
  return ranks;
}

Control& control_of(const Rank& self) { return pin_group(self.world)->communicator().services().control; }

class Shrink : public testing::TestWithParam<Transport> {};
INSTANTIATE_TEST_SUITE_P(On, Shrink, testing::Values(transports()[0], transports()[3]), name_of_transport);

TEST_P(Shrink, LeavesOutWhicheverRanksHaveGone) {
  for (const std::set<int>& gone : {std::set{0}, std::set{3}, std::set{0, 1, 2, 4}}) {
    run(GetParam().job(5), [&](const Rank& self) {
      for (int call = 0; call < 7; ++call) ASSERT_EQ(exercise({.kind = Kind::all_to_all_v}, self.world), "");
      self.meet();
      if (gone.contains(self.rank)) return;
      EXPECT_EQ(tutti_barrier(self.world, nullptr), TUTTI_ERROR_PEER);
      self.meet();
      tutti_group_t survivors = nullptr;
      ASSERT_OK(tutti_group_shrink(self.world, &survivors));
      std::vector<int> expected{0, 1, 2, 3, 4};
      std::erase_if(expected, [&](int rank) { return gone.contains(rank); });
      EXPECT_EQ(world_ranks_of(survivors), expected);
      uint64_t last = 0;
      EXPECT_OK(tutti_group_shrink_point(survivors, &last));
      EXPECT_EQ(last, 7U);
      EXPECT_EQ(exercise_all(survivors, {3, 20011}), "");
      EXPECT_ERROR(tutti_group_shrink(self.world, &survivors), TUTTI_ERROR_ARGUMENT, "already shrunk");
      EXPECT_ERROR(tutti_group_shrink_point(self.world, &last), TUTTI_ERROR_ARGUMENT, "did not come from");
    });
  }
}

TEST_P(Shrink, TellsTheLastCallThatAllCompleted) {
  run(GetParam().job(3), [](const Rank& self) {
    // The root runs ahead, since it only sends.
    int value = 0;
    for (int call = 0; call < 5 - self.rank; ++call)
      ASSERT_OK(tutti_broadcast(&value, &value, 1, TUTTI_INT32, 0, self.world, nullptr));
    self.meet();
    uint64_t own = 0;
    uint64_t last = 0;
    tutti_group_t survivors = nullptr;
    ASSERT_OK(tutti_group_shrink(self.world, &survivors));
    EXPECT_OK(tutti_group_completed(self.world, &own));
    EXPECT_OK(tutti_group_shrink_point(survivors, &last));
    EXPECT_EQ(own, static_cast<uint64_t>(5 - self.rank));
    EXPECT_EQ(last, 3U);
  });
}

TEST_P(Shrink, GoesOnWhenTheCoordinatorLeavesMeanwhile) {
  run(GetParam().job(4), [](const Rank& self) {
    if (self.rank == 0) return std::this_thread::sleep_for(300ms);
    tutti_group_t survivors = nullptr;
    ASSERT_OK(tutti_group_shrink(self.world, &survivors));
    EXPECT_THAT(world_ranks_of(survivors), testing::ElementsAre(1, 2, 3));
    if (self.rank == 1) return;
    tutti_group_t rest = nullptr;
    ASSERT_OK(tutti_group_shrink(survivors, &rest));
    EXPECT_THAT(world_ranks_of(rest), testing::ElementsAre(2, 3));
    EXPECT_EQ(exercise({}, rest), "");
  });
}

TEST_P(Shrink, PartsTwoRanksThatCannotReachEachOther) {
  run(GetParam().job(4), [](const Rank& self) {
    // They are no neighbours in the tree.
    if (self.rank == 1) control_of(self).note_unreachable(3, {TUTTI_ERROR_NETWORK, "its cable is cut"});
    tutti_group_t survivors = nullptr;
    if (self.rank == 3) {
      EXPECT_ERROR(tutti_group_shrink(self.world, &survivors), TUTTI_ERROR_PEER, "ranks 0-2 went on without rank 3");
    } else {
      ASSERT_OK(tutti_group_shrink(self.world, &survivors));
      EXPECT_EQ(exercise({.kind = Kind::all_to_all}, survivors), "");
    }
    self.meet();
  });
}

TEST_P(Shrink, StrandsNobodyWhereEachFinalizesAsSoonAsItReturns) {
  for (int round = 0; round < 10; ++round) {
    run(GetParam().job(7), [](const Rank& self) {
      tutti_group_t survivors = nullptr;
      ASSERT_OK(tutti_group_shrink(self.world, &survivors));
      EXPECT_EQ(world_ranks_of(survivors).size(), 7U);
    });
  }
}

// By then it has forgotten that it was left out, and all the others have provably ended.
TEST_P(Shrink, DoesNotLetARankGoOnAloneLongAfterTheOthersDid) {
  run(GetParam().job(3), [](const Rank& self) {
    tutti_group_t first = nullptr, survivors = nullptr;
    ASSERT_OK(tutti_group_split(self.world, 0, 0, &first));
    ASSERT_EQ(exercise({.kind = Kind::all_to_all_v}, self.world), "");
    self.meet();
    if (self.rank == 0) control_of(self).note_unreachable(2, {TUTTI_ERROR_NETWORK, "its cable is cut"});
    self.meet();
    if (self.rank != 2) {
      EXPECT_OK(tutti_group_shrink(first, &survivors));
      return;
    }
    while (!control_of(self).departure_of(0) || !control_of(self).departure_of(1)) std::this_thread::sleep_for(1ms);
    for (int round = 0; round < 100; ++round) {
      tutti_group_t alone = nullptr;
      ASSERT_OK(tutti_group_create(std::to_string(round).c_str(), &self.rank, 1, &alone));
      ASSERT_OK(tutti_group_shrink(alone, &survivors));
    }
    EXPECT_ERROR(tutti_group_shrink(first, &survivors), TUTTI_ERROR_TIMEOUT, "ranks 0-1 did not", "majority");
  });
}

TEST(ShrinkMajority, ATieGoesToTheSideWithTheLowestRank) {
  run({.size = 4}, [](const Rank& self) {
    for (int rank = 0; rank < self.size; ++rank) {
      if (rank % 2 != self.rank % 2) control_of(self).note_unreachable(rank, {TUTTI_ERROR_NETWORK, "it is cut off"});
    }
    self.meet();
    tutti_group_t survivors = nullptr;
    if (self.rank % 2 == 1) {
      EXPECT_ERROR(tutti_group_shrink(self.world, &survivors), TUTTI_ERROR_TIMEOUT, "ranks 1,3 took part", "majority");
    }
    self.meet();
    if (self.rank % 2 == 0) {
      ASSERT_OK(tutti_group_shrink(self.world, &survivors));
      EXPECT_THAT(world_ranks_of(survivors), testing::ElementsAre(0, 2));
    }
    self.meet();
  });
}

TEST(ShrinkMajority, ARefusalIsProofOnlyWithinAHost) {
  for (const bool on_one_host : {true, false}) {
    // Rank 3 is the sentry of rank 2, whose goodbye it gets, and shares a host with rank 1. Rank 0 only refuses it.
    run({.size = 4, .hosts = on_one_host ? std::vector{0, 0, 0, 0} : std::vector{0, 1, 0, 1}}, [&](const Rank& self) {
      if (self.rank != 3) {
        EXPECT_OK(tutti_finalize());
      }
      self.meet();
      tutti_group_t survivors = nullptr;
      if (self.rank == 3) {
        EXPECT_EQ(tutti_group_shrink(self.world, &survivors), on_one_host ? TUTTI_SUCCESS : TUTTI_ERROR_TIMEOUT);
      }
    });
  }
}

// Ranks 2 and 3 have a majority only without the other two, whom they have never talked to.
TEST(ShrinkMajority, AWarningCountsOnlyAgainstItsSender) {
  for (const bool is_from_those_that_end : {false, true}) {
    run({.size = 4}, [&](const Rank& self) {
      for (const int receiver : {2, 3}) {
        if (receiver != self.rank && (self.rank < 2) == is_from_those_that_end)
          control_of(self).witness().leave_out(receiver);
      }
      self.meet();
      if (self.rank < 2) {
        EXPECT_OK(tutti_finalize());
      }
      self.meet();
      tutti_group_t survivors = nullptr;
      if (self.rank >= 2) {
        EXPECT_EQ(tutti_group_shrink(self.world, &survivors),
                  is_from_those_that_end ? TUTTI_ERROR_TIMEOUT : TUTTI_SUCCESS);
      }
      self.meet();
    });
  }
}

TEST(ShrinkMajority, GoesOnWithoutAStoppedRankWhoseQueueIsFull) {
  std::binary_semaphore has_stopped(0), may_go_on(0);
  run({.size = 3}, [&](const Rank& self) {
    Control& control = control_of(self);
    if (self.rank == 2) {
      // Host groups leave this topic alone.
      control.subscribe(Topic::gpu_position, [&](int, Reader&, const Descriptor&) {
        has_stopped.release();
        may_go_on.acquire();
      });
      // Its lock publishes the handler.
      control.has_lost_a_rank();
    }
    self.meet();
    if (self.rank == 0) {
      control.post(2, Topic::gpu_position, {});
      has_stopped.acquire();
      while (dial_name(pin_group(self.world)->communicator().services().roster.local_name_of(2))) continue;
    }
    self.meet();
    if (self.rank != 2) {
      control.note_unreachable(2, {TUTTI_ERROR_NETWORK, "it is stopped"});
      tutti_group_t survivors = nullptr;
      EXPECT_OK(tutti_group_shrink(self.world, &survivors));
    }
    self.meet();
    if (self.rank == 0) may_go_on.release();
  });
}

TEST(ShrinkMajority, ARankThatComesTooLateLearnsThatItWasLeftOut) {
  run({.size = 3, .settings = {"TUTTI_TIMEOUT=1"}}, [](const Rank& self) {
    tutti_group_t survivors = nullptr;
    if (self.rank != 2) {
      EXPECT_OK(tutti_group_shrink(self.world, &survivors));
    }
    self.meet();
    if (self.rank == 2) {
      EXPECT_ERROR(tutti_group_shrink(self.world, &survivors), TUTTI_ERROR_PEER, "ranks 0-1 went on without rank 2");
    }
    self.meet();
  });
}

}  // namespace
}  // namespace tutti::test
