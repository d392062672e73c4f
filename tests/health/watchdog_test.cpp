// Faults that no single message reveals end in a sentence on every rank, and healthy jobs are left alone.
// The timeout stays long unless a test is about it, so a fault that the watchdog missed shows as the wrong error.
#include <atomic>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <thread>

#include "health/history_file.h"
#include "runtime/exercise.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

using testing::HasSubstr;

size_t occurrences(const std::string& text, const std::string& part) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

tutti_result_t sum(size_t count, tutti_group_t group, tutti_stream_t stream = nullptr) {
  std::vector<float> data(count);
  const tutti_result_t result =
      tutti_all_reduce(data.data(), data.data(), count, TUTTI_FLOAT32, TUTTI_SUM, group, stream);
  return result == TUTTI_SUCCESS ? tutti_stream_wait(stream) : result;
}

tutti_group_t named_group(const char* name, const std::vector<int>& ranks) {
  tutti_group_t group = nullptr;
  EXPECT_OK(tutti_group_create(name, ranks.data(), static_cast<int>(ranks.size()), &group));
  return group;
}

class Watchdog : public testing::TestWithParam<Transport> {
 protected:
  Job logged(int size, std::vector<std::string> settings = {}) const {
    settings.insert(settings.end(), {"TUTTI_DEBUG=warn", "TUTTI_DEBUG_FILE=" + log_.path()});
    return GetParam().job(size, settings);
  }
  TemporaryFile log_;
};
INSTANTIATE_TEST_SUITE_P(On, Watchdog, testing::Values(transports()[3]), name_of_transport);

TEST_P(Watchdog, NamesTheOddRankAndBothValues) {
  // The last pair lies on either side of a change of algorithm.
  const std::pair<size_t, size_t> cases[] = {{409600, 409598}, {1, 2}, {4, 4 << 20}};
  for (const auto& counts : cases) {
    run(GetParam().job(8), [&](const Rank& self) {
      tutti_group_t group = named_group("dp", {0, 1, 2, 3, 4, 5, 6, 7});
      for (int call = 0; call < 40; ++call) ASSERT_OK(sum(1, group));
      EXPECT_ERROR(sum(self.rank == 5 ? counts.second : counts.first, group), TUTTI_ERROR_MISMATCH,
                   "all_reduce #41 on group \"dp\": rank 5 (",
                   ") passed " + std::to_string(counts.second) + " float32, ranks 0-4,6-7 passed " +
                       std::to_string(counts.first));
    });
  }
}

TEST_P(Watchdog, FindsRanksThatAllReceive) {
  run(GetParam().job(2), [](const Rank& self) {
    int value = 0;
    EXPECT_ERROR(tutti_broadcast(&value, &value, 1, TUTTI_INT32, 1 - self.rank, self.world, nullptr),
                 TUTTI_ERROR_MISMATCH, "broadcast #1", "passed root 0", "passed root 1");
  });
}

TEST_P(Watchdog, TellsRanksThatOnlySentAtFinalize) {
  run(GetParam().job(2), [](const Rank& self) {
    int value = 0;
    ASSERT_OK(tutti_barrier(self.world, nullptr));
    self.meet();
    EXPECT_OK(tutti_broadcast(&value, &value, 1, TUTTI_INT32, self.rank, self.world, nullptr));
    self.meet();
    EXPECT_ERROR(tutti_finalize(), TUTTI_ERROR_MISMATCH, "broadcast #2", "root");
  });
}

TEST_P(Watchdog, NamesTheFirstCallThatARankSkipsOrSwaps) {
  for (const std::vector<size_t>& odd_calls : {std::vector<size_t>{1, 3, 4}, std::vector<size_t>{1, 3, 2}}) {
    run(GetParam().job(4), [&](const Rank& self) {
      tutti_result_t result = TUTTI_SUCCESS;
      for (const size_t count : self.rank == 2 ? odd_calls : std::vector<size_t>{1, 2, 3})
        result = sum(count, self.world);
      EXPECT_ERROR(result, TUTTI_ERROR_MISMATCH, "all_reduce #2", "rank 2 (", "passed 3 float32, ranks 0-1,3 passed 2");
    });
  }
}

TEST_P(Watchdog, NamesARankThatDestroyedTheGroupOrHadItsCallRefused) {
  run(GetParam().job(3), [](const Rank& self) {
    tutti_group_t destroyed = named_group("destroyed", {0, 1, 2});
    if (self.rank == 1) {
      EXPECT_OK(tutti_group_destroy(destroyed));
      EXPECT_EQ(tutti_all_reduce(nullptr, nullptr, 1, TUTTI_FLOAT32, TUTTI_SUM, self.world, nullptr),
                TUTTI_ERROR_ARGUMENT);
    } else {
      EXPECT_ERROR(sum(1, destroyed), TUTTI_ERROR_MISMATCH, "rank 1 (", "has destroyed the group");
      EXPECT_ERROR(sum(1, self.world), TUTTI_ERROR_MISMATCH, "rank 1 (", "refused (the input buffer is NULL");
    }
    while (tutti_group_status(self.world) == TUTTI_SUCCESS) std::this_thread::sleep_for(1ms);
  });
}

TEST_P(Watchdog, FailsACycleAtOnceWhereEachRankHasOneThread) {
  for (const bool on_a_stream : {false, true}) {
    run(GetParam().job(4, {"TUTTI_SINGLE_THREADED=1"}), [&](const Rank& self) {
      tutti_group_t first = named_group("a", {0, 1, 2, 3});
      tutti_group_t second = named_group("b", {0, 1, 2, 3});
      tutti_stream_t stream = nullptr;
      if (on_a_stream) {
        ASSERT_OK(tutti_stream_create(&stream));
      }
      EXPECT_ERROR(sum(1, self.rank == 2 ? second : first, stream), TUTTI_ERROR_DEADLOCK, "cycle",
                   "waits in all_reduce #1 on group \"a\" for rank 2", "waits in all_reduce #1 on group \"b\"");
      if (on_a_stream) tutti_stream_destroy(stream);
      self.meet();
    });
  }
}

TEST_P(Watchdog, OnlyWarnsOfACycleThatAnotherThreadBreaks) {
  run(logged(2), [&](const Rank& self) {
    const std::jthread rescuer([&] {
      for (int i = 0; i < 1000 && log_.read().find("cycle") == std::string::npos; ++i)
        std::this_thread::sleep_for(10ms);
      EXPECT_OK(tutti_send(&self.rank, 1, TUTTI_INT32, 1 - self.rank, self.world, nullptr));
    });
    int value = -1;
    EXPECT_OK(tutti_recv(&value, 1, TUTTI_INT32, 1 - self.rank, self.world, nullptr));
    EXPECT_EQ(value, 1 - self.rank);
  });
  EXPECT_EQ(occurrences(log_.read(), "in a cycle"), 1U) << log_.read();
  EXPECT_THAT(log_.read(), HasSubstr("waits in recv #1 on group \"world\" for rank 0"));
}

TEST_P(Watchdog, DoesNotFailACycleThatTheApplicationsOwnThreadCanStillBreak) {
  run(GetParam().job(2, {"TUTTI_SINGLE_THREADED=1"}), [](const Rank& self) {
    tutti_stream_t stream = nullptr;
    ASSERT_OK(tutti_stream_create(&stream));
    int value = -1;
    EXPECT_OK(tutti_recv(&value, 1, TUTTI_INT32, 1 - self.rank, self.world, stream));
    std::this_thread::sleep_for(3s);
    EXPECT_OK(tutti_send(&self.rank, 1, TUTTI_INT32, 1 - self.rank, self.world, nullptr));
    EXPECT_OK(tutti_stream_destroy(stream));
  });
}

TEST_P(Watchdog, WarnsOnceOfALateRankThatThenArrives) {
  run(logged(6, {"TUTTI_TIMEOUT=4"}), [&](const Rank& self) {
    ASSERT_OK(tutti_barrier(self.world, nullptr));
    if (self.rank == 4) std::this_thread::sleep_for(3s);
    EXPECT_OK(sum(1, self.world));
  });
  EXPECT_EQ(occurrences(log_.read(), "\n"), 1U) << log_.read();
  EXPECT_THAT(log_.read(), testing::AllOf(HasSubstr("ranks 0-3,5 have waited"), HasSubstr("for world rank 4 ("),
                                          HasSubstr("Its process answers"), HasSubstr("last call was barrier #1")));
}

TEST_P(Watchdog, BlamesTheEndOfAChainOfWaitsAtTheTimeoutAndSavesTheHistory) {
  const std::string folder = log_.path() + ".history/nested";
  run(GetParam().job(3, {"TUTTI_TIMEOUT=1", "TUTTI_HISTORY_DIR=" + folder}), [](const Rank& self) {
    for (size_t count = 1; count <= 50; ++count) ASSERT_OK(sum(count, self.world));
    int value = 0;
    if (self.rank != 2) {
      EXPECT_ERROR(tutti_recv(&value, 1, TUTTI_INT32, self.rank + 1, self.world, nullptr), TUTTI_ERROR_TIMEOUT,
                   "ranks 0-1 have waited", "for world rank 2 (", "TUTTI_TIMEOUT");
    }
    while (tutti_group_status(self.world) == TUTTI_SUCCESS) std::this_thread::sleep_for(10ms);
  });
  const std::vector<JobReport> jobs = read_history_folder(folder);
  std::filesystem::remove_all(log_.path() + ".history");
  ASSERT_EQ(jobs.size(), 1U);
  ASSERT_EQ(jobs[0].ranks.size(), 3U);
  for (const RankReport& rank : jobs[0].ranks) {
    ASSERT_EQ(rank.groups.size(), 1U);
    EXPECT_THAT(rank.groups[0].failure, HasSubstr("rank 2"));
    ASSERT_EQ(rank.groups[0].collectives.size(), CallLog::capacity);
    EXPECT_EQ(rank.groups[0].collectives.back().signature.count, 50U);
    EXPECT_EQ(rank.stalls.size(), rank.rank == 2 ? 0U : 1U);
  }
}

// Each rank is stalled in one group while its other thread is late for the other: no cycle, although both wait.
TEST_P(Watchdog, LeavesThreadsThatUseDifferentGroupsAlone) {
  run(logged(2), [](const Rank& self) {
    const tutti_group_t groups[] = {named_group("a", {0, 1}), named_group("b", {0, 1})};
    const std::jthread late([&] {
      std::this_thread::sleep_for(1s);
      EXPECT_OK(sum(1, groups[1 - self.rank]));
    });
    EXPECT_OK(sum(1, groups[self.rank]));
  });
  EXPECT_EQ(log_.read(), "");
}

}  // namespace
}  // namespace tutti::test
