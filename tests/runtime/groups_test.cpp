// The rules for groups and contexts.
#include <thread>

#include "runtime/exercise.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

tutti_result_t create(const std::string& name, const std::vector<int>& ranks, tutti_group_t* group) {
  return tutti_group_create(name.c_str(), ranks.data(), static_cast<int>(ranks.size()), group);
}

int ask(tutti_result_t (*question)(tutti_group_t, int*), tutti_group_t group) {
  int answer = -7;
  EXPECT_OK(question(group, &answer));
  return answer;
}

TEST(Groups, RanksFollowTheOrderGivenAndTranslateBothWays) {
  run({.size = 5, .hosts = {0, 0, 1, 1, 0}}, [](const Rank& self) {
    const std::vector<int> members{4, 2, 0};
    tutti_group_t group = nullptr;
    ASSERT_OK(create("tensor", members, &group));
    EXPECT_EQ(ask(tutti_group_size, group), 3);
    int translated = 0;
    EXPECT_OK(tutti_group_to_world_rank(group, 0, &translated));
    EXPECT_EQ(translated, 4);
    EXPECT_OK(tutti_group_from_world_rank(group, 0, &translated));
    EXPECT_EQ(translated, 2);
    EXPECT_ERROR(tutti_group_from_world_rank(group, 1, &translated), TUTTI_ERROR_NOT_FOUND, "not a member");
    EXPECT_EQ(translated, TUTTI_NO_RANK);
    EXPECT_ERROR(tutti_group_to_world_rank(group, 3, &translated), TUTTI_ERROR_ARGUMENT, "0 to 2");
    EXPECT_ERROR(tutti_group_from_world_rank(group, 5, &translated), TUTTI_ERROR_ARGUMENT, "0 to 4");
    if (self.rank % 2 == 1) {
      EXPECT_ERROR(tutti_barrier(group, nullptr), TUTTI_ERROR_ARGUMENT, "not a member of group \"tensor\"");
      EXPECT_ERROR(tutti_group_rank(group, &translated), TUTTI_ERROR_ARGUMENT, "not a member");
      return;
    }
    EXPECT_EQ(ask(tutti_group_rank, group), 2 - self.rank / 2);
    EXPECT_EQ(ask(tutti_group_local_size, group), self.rank == 2 ? 1 : 2);
    EXPECT_EQ(ask(tutti_group_local_rank, group), self.rank == 0 ? 1 : 0);
    EXPECT_EQ(exercise_all(group, {5}), "");
  });
}

TEST(Groups, ANonMemberReturnsBeforeTheMembersHaveCalled) {
  run({.size = 3}, [](const Rank& self) {
    tutti_group_t group = nullptr;
    if (self.rank != 2) self.meet();
    EXPECT_OK(create("pair", {0, 1}, &group));
    if (self.rank == 2) self.meet();
  });
}

TEST(Groups, ANameKeepsItsRanksUntilItIsDestroyed) {
  const TemporaryFile log;
  run({.size = 2, .settings = {"TUTTI_DEBUG=warn", "TUTTI_DEBUG_FILE=" + log.path()}}, [](const Rank& self) {
    tutti_group_t group = nullptr;
    tutti_group_t again = nullptr;
    ASSERT_OK(create("g", {0, 1}, &group));
    EXPECT_OK(create("g", {0, 1}, &again));
    EXPECT_EQ(again, group);
    EXPECT_ERROR(create("g", {1, 0}, &again), TUTTI_ERROR_ARGUMENT, "exists with the ranks 0-1");
    EXPECT_OK(tutti_group_find("g", &again));
    EXPECT_EQ(again, group);
    EXPECT_OK(tutti_group_find("world", &again));
    EXPECT_EQ(again, self.world);
    EXPECT_OK(tutti_group_destroy(group));
    EXPECT_ERROR(tutti_group_find("g", &again), TUTTI_ERROR_NOT_FOUND, "no group \"g\"", "\"world\"");
    ASSERT_OK(create("g", {1, 0}, &again));
    EXPECT_EQ(exercise({}, again), "");
  });
  EXPECT_THAT(log.read(), testing::HasSubstr("warn group: Group \"g\" exists with the same ranks"));
}

TEST(Groups, BadListsAndNamesAreRefused) {
  run({.size = 2}, [](const Rank& self) {
    tutti_group_t group = nullptr;
    EXPECT_ERROR(create("g", {}, &group), TUTTI_ERROR_ARGUMENT, "no ranks");
    EXPECT_ERROR(create("g", {1, 0, 1}, &group), TUTTI_ERROR_ARGUMENT, "rank 1 twice");
    EXPECT_ERROR(create("g", {0, 2}, &group), TUTTI_ERROR_ARGUMENT, "rank 2", "0 to 1");
    EXPECT_ERROR(create("g", {0, -1}, &group), TUTTI_ERROR_ARGUMENT, "rank -1");
    EXPECT_ERROR(create("", {0, 1}, &group), TUTTI_ERROR_ARGUMENT, "empty");
    EXPECT_ERROR(tutti_group_create(nullptr, &self.rank, 1, &group), TUTTI_ERROR_ARGUMENT, "`name` is NULL");
    EXPECT_ERROR(tutti_group_destroy(self.world), TUTTI_ERROR_ARGUMENT, "world cannot be destroyed");
  });
}

TEST(Groups, NamesAreKeptAsText) {
  run({.size = 2}, [](const Rank&) {
    for (const std::string name : {" two words ", "%s%n {}", "../a/b", "größe 組"}) {
      tutti_group_t group = nullptr;
      const char* kept = nullptr;
      ASSERT_OK(create(name, {0, 1}, &group));
      ASSERT_OK(tutti_group_name(group, &kept));
      EXPECT_EQ(kept, name);
      EXPECT_ERROR(tutti_broadcast(nullptr, nullptr, 0, TUTTI_INT8, 9, group, nullptr), TUTTI_ERROR_ARGUMENT, name);
    }
  });
}

TEST(Groups, DifferentListsFailOnAllAndARetryWorks) {
  const std::vector<std::vector<std::vector<int>>> cases{{{0, 1}, {1, 0}},
                                                         {{0, 1}, {0, 1, 2}, {0, 1, 2}},
                                                         {{0, 1, 2}, {0, 1, 2}, {1, 2}},
                                                         {{0, 2, 3}, {1, 2, 3}, {0, 2, 3}, {1, 2, 3}}};
  for (const auto& lists : cases) {
    run({.size = static_cast<int>(lists.size())}, [&](const Rank& self) {
      tutti_group_t group = nullptr;
      EXPECT_ERROR(create("g", lists[static_cast<size_t>(self.rank)], &group), TUTTI_ERROR_MISMATCH, "\"g\"", "listed",
                   "same list");
      if (lists.size() > 2) return self.meet();
      ASSERT_OK(create("g", {0, 1}, &group));
      EXPECT_EQ(exercise({}, group), "");
    });
  }
}

TEST(Groups, AFailureThatAListedRankNeverSawDoesNotSpoilTheName) {
  run({.size = 3}, [](const Rank& self) {
    tutti_group_t group = nullptr;
    if (self.rank != 2) {
      EXPECT_ERROR(create("g", {self.rank, 1 - self.rank, 2}, &group), TUTTI_ERROR_MISMATCH, "listed");
      std::this_thread::sleep_for(500ms);  // Or rank 2 would just be late for the first attempt.
    }
    self.meet();
    ASSERT_OK(create("g", {0, 1, 2}, &group));
    EXPECT_EQ(exercise({}, group), "");
  });
}

TEST(Groups, ANameCanBeReusedAtOnceWithOtherMembers) {
  run({.size = 12, .hosts = {0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1}}, [](const Rank& self) {
    for (int round = 0; round < 40; ++round) {
      std::vector<int> members(static_cast<size_t>(1 + round * 5 % 12));
      for (size_t i = 0; i < members.size(); ++i) members[i] = (round + static_cast<int>(i) * 7) % self.size;
      tutti_group_t group = nullptr;
      ASSERT_OK(create("g", members, &group));
      if (round % 4 == 0 && std::count(members.begin(), members.end(), self.rank) != 0) {
        EXPECT_EQ(exercise({}, group), "");
      }
      ASSERT_OK(tutti_group_destroy(group));
    }
  });
}

TEST(Groups, ALateMemberAttaches) {
  run({.size = 3, .hosts = {0, 0, 1}}, [](const Rank& self) {
    if (self.rank == 1) std::this_thread::sleep_for(2s);
    tutti_group_t group = nullptr;
    ASSERT_OK(create("late", {0, 1, 2}, &group));
    EXPECT_EQ(exercise({}, group), "");
  });
}

TEST(Groups, AMemberThatNeverComesIsNamed) {
  run({.size = 3, .settings = {"TUTTI_TIMEOUT=1"}}, [](const Rank& self) {
    tutti_group_t group = nullptr;
    if (self.rank != 1) {
      EXPECT_ERROR(create("g", {0, 1, 2}, &group), TUTTI_ERROR_TIMEOUT, "world rank 1 did not join");
    }
    self.meet();
  });
}

TEST(Groups, SplitOrdersByKeyAndLeavesOutTheColorless) {
  run({.size = 7}, [](const Rank& self) {
    tutti_group_t group = self.world;
    ASSERT_OK(
        tutti_group_split(self.world, self.rank == 6 ? TUTTI_NO_COLOR : self.rank % 2, self.rank < 2 ? 1 : 0, &group));
    if (self.rank == 6) {
      EXPECT_EQ(group, nullptr);
      return;
    }
    EXPECT_EQ(ask(tutti_group_size, group), 3);
    EXPECT_EQ(ask(tutti_group_rank, group), (self.rank / 2 + 2) % 3);
    EXPECT_EQ(exercise({.kind = Kind::all_gather}, group), "");
    tutti_group_t none = nullptr;
    EXPECT_ERROR(tutti_group_split(group, self.rank < 2 ? -5 : 0, 0, &none), TUTTI_ERROR_ARGUMENT,
                 "rank 2 passed color -5");
  });
}

TEST(Groups, StaleHandlesAlwaysGiveTheSameError) {
  run({.size = 2}, [](const Rank& self) {
    tutti_group_t destroyed = nullptr;
    tutti_group_t alive = nullptr;
    ASSERT_OK(create("destroyed", {0, 1}, &destroyed));
    ASSERT_OK(tutti_group_destroy(destroyed));
    ASSERT_OK(create("alive", {0, 1}, &alive));
    const auto expect_stale = [](tutti_group_t group) {
      int rank = 0;
      EXPECT_ERROR(tutti_group_destroy(group), TUTTI_ERROR_STALE_HANDLE, "was destroyed, or Tutti was finalized");
      EXPECT_ERROR(tutti_barrier(group, nullptr), TUTTI_ERROR_STALE_HANDLE, "was destroyed, or Tutti was finalized");
      EXPECT_ERROR(tutti_group_rank(group, &rank), TUTTI_ERROR_STALE_HANDLE, "was destroyed, or Tutti was finalized");
    };
    expect_stale(destroyed);
    ASSERT_OK(tutti_finalize());
    expect_stale(alive);
    expect_stale(self.world);
  });
}

TEST(Contexts, CallsBeforeInitSayThatItIsMissing) {
  tutti_group_t group = nullptr;
  tutti_stream_t stream = nullptr;
  void* memory = nullptr;
  EXPECT_EQ(tutti_world(), nullptr);
  EXPECT_ERROR(tutti_barrier(tutti_world(), nullptr), TUTTI_ERROR_NOT_INITIALIZED, "tutti_init is missing");
  EXPECT_ERROR(create("g", {0}, &group), TUTTI_ERROR_NOT_INITIALIZED, "tutti_init is missing");
  EXPECT_ERROR(tutti_stream_create(&stream), TUTTI_ERROR_NOT_INITIALIZED, "tutti_init is missing");
  EXPECT_ERROR(tutti_mem_alloc(&memory, 1), TUTTI_ERROR_NOT_INITIALIZED, "tutti_init is missing");
  EXPECT_ERROR(tutti_finalize(), TUTTI_ERROR_NOT_INITIALIZED, "tutti_init is missing");
}

TEST(Contexts, WithoutALauncherTheWorldIsOneRankAndInitWorksAgain) {
  for (int round = 0; round < 2; ++round) {
    ASSERT_OK(tutti_init(nullptr));
    EXPECT_ERROR(tutti_init(nullptr), TUTTI_ERROR_ARGUMENT, "already initialized");
    EXPECT_EQ(ask(tutti_group_size, tutti_world()), 1);
    EXPECT_EQ(exercise_all(tutti_world(), {3}), "");
    ASSERT_OK(tutti_finalize());
  }
}

TEST(Contexts, AThreadCanBeInTwoWorlds) {
  run({.size = 3}, [](const Rank& self) {
    if (self.rank == 0) return self.meet();
    const tutti_config_t config{sizeof config, TUTTI_BOOTSTRAP_THREADS, "second", 2 - self.rank, 2, nullptr};
    std::jthread([&] {
      tutti_context_t second = nullptr;
      ASSERT_OK(tutti_context_create(&config, &second));
      ASSERT_OK(tutti_context_set_current(second));
      EXPECT_EQ(ask(tutti_group_rank, tutti_world()), 2 - self.rank);
      EXPECT_EQ(ask(tutti_group_rank, self.world), self.rank);
      EXPECT_EQ(exercise({}, tutti_world()), "");
      EXPECT_OK(tutti_context_destroy(second));
      EXPECT_ERROR(tutti_context_set_current(second), TUTTI_ERROR_STALE_HANDLE, "destroyed");
    }).join();
    self.meet();
  });
}

}  // namespace
}  // namespace tutti::test
