// Calls that differ, ranks that leave, timeouts and aborts end in an error that names the cause, never in wrong data.
#include <thread>

#include "runtime/exercise.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

class Faults : public testing::TestWithParam<Transport> {
 protected:
  // The last rank makes the odd call. A rank that only sent learns of it in the barrier.
  static void expect_mismatch(int size, const std::function<tutti_result_t(bool odd, float* data, tutti_group_t)>& call,
                              const std::vector<std::string>& texts) {
    run(GetParam().job(size), [&](const Rank& self) {
      std::vector<float> data(1 << 20);
      tutti_result_t result = call(self.rank == size - 1, data.data(), self.world);
      if (result == TUTTI_SUCCESS) result = tutti_barrier(self.world, nullptr);
      EXPECT_TRUE(failed_with(result, TUTTI_ERROR_MISMATCH, texts));
      const std::string cause = tutti_last_error();
      EXPECT_ERROR(tutti_barrier(self.world, nullptr), TUTTI_ERROR_MISMATCH, cause);
      EXPECT_ERROR(tutti_group_status(self.world), TUTTI_ERROR_MISMATCH, cause);
    });
  }
};
INSTANTIATE_TEST_SUITE_P(On, Faults, testing::ValuesIn(transports()), name_of_transport);

TEST_P(Faults, CountsThatDifferAreNamed) {
  const std::pair<size_t, size_t> cases[] = {{409600, 409598}, {1, 2}, {5, 0}};
  for (const auto& counts : cases) {
    expect_mismatch(4,
                    [&](bool odd, float* data, tutti_group_t g) {
                      const tutti_result_t result = tutti_all_reduce(data, data, odd ? counts.second : counts.first,
                                                                     TUTTI_FLOAT32, TUTTI_SUM, g, nullptr);
                      EXPECT_NE(result, TUTTI_SUCCESS);
                      return result;
                    },
                    {"all_reduce #1 on group \"world\": rank 3 (", " " + std::to_string(counts.first),
                     " " + std::to_string(counts.second), "count"});
  }
}

TEST_P(Faults, EveryPartOfTheSignatureIsCompared) {
  expect_mismatch(2,
                  [](bool odd, float* data, tutti_group_t g) {
                    return tutti_all_reduce(data, data, 4, odd ? TUTTI_INT32 : TUTTI_FLOAT32, TUTTI_SUM, g, nullptr);
                  },
                  {"type", "int32", "float32"});
  expect_mismatch(2,
                  [](bool odd, float* data, tutti_group_t g) {
                    return tutti_all_reduce(data, data, 4, TUTTI_LABELED(TUTTI_UINT8, odd ? 15 : 7), TUTTI_MAX, g,
                                            nullptr);
                  },
                  {"type", "uint8 with label 15", "uint8 with label 7"});
  expect_mismatch(2,
                  [](bool odd, float* data, tutti_group_t g) {
                    return tutti_all_reduce(data, data, 4, TUTTI_FLOAT32, odd ? TUTTI_MAX : TUTTI_SUM, g, nullptr);
                  },
                  {"operator", "max", "sum"});
  expect_mismatch(2,
                  [](bool odd, float* data, tutti_group_t g) {
                    return odd ? tutti_barrier(g, nullptr)
                               : tutti_all_gather(data + 8, data, 4, TUTTI_FLOAT32, g, nullptr);
                  },
                  {"barrier", "all_gather"});
  expect_mismatch(2,
                  [](bool odd, float* data, tutti_group_t g) {
                    return tutti_broadcast(data, data, 4, TUTTI_FLOAT32, odd ? 1 : 0, g, nullptr);
                  },
                  {"broadcast #1"});
  expect_mismatch(2,
                  [](bool odd, float* data, tutti_group_t g) {
                    const size_t counts[] = {odd ? 1U : 2U, odd ? 2U : 1U};
                    return tutti_all_gather_v(data + 8, data, counts, nullptr, TUTTI_FLOAT32, g, nullptr);
                  },
                  {"the same counts"});
  expect_mismatch(2,
                  [](bool odd, float* data, tutti_group_t g) {
                    const size_t sent[] = {1, 1};
                    const size_t expected[] = {odd ? 3U : 1U, 1};
                    return tutti_all_to_all_v(data + 8, sent, nullptr, data, expected, nullptr, TUTTI_FLOAT32, g,
                                              nullptr);
                  },
                  {"all_to_all_v", "count"});
  expect_mismatch(2,
                  [](bool odd, float* data, tutti_group_t g) {
                    return odd ? tutti_recv(data, 5, TUTTI_FLOAT32, 0, g, nullptr)
                               : tutti_send(data, 4, TUTTI_FLOAT32, 1, g, nullptr);
                  },
                  {"count"});
}

TEST_P(Faults, AFailedGroupLeavesTheOthersWorking) {
  run(GetParam().job(3), [](const Rank& self) {
    tutti_group_t group = nullptr;
    ASSERT_OK(tutti_group_split(self.world, 0, 0, &group));
    ASSERT_EQ(exercise({.count = 100000}, group), "");
    std::vector<float> data(8 << 20);
    EXPECT_ERROR(tutti_all_reduce(data.data(), data.data(), data.size() - (self.rank == 1 ? 2 : 0), TUTTI_FLOAT32,
                                  TUTTI_SUM, group, nullptr),
                 TUTTI_ERROR_MISMATCH, "count");
    data = {};
    EXPECT_OK(tutti_group_destroy(group));
    EXPECT_EQ(exercise_all(self.world, {1, 50021}), "");
  });
}

TEST_P(Faults, AbortingAGroupThatThePeerHasDestroyedLeavesTheWorldWorking) {
  run(GetParam().job(2), [](const Rank& self) {
    tutti_group_t group = nullptr;
    ASSERT_OK(tutti_group_split(self.world, 0, 0, &group));
    if (self.rank == 1) {
      EXPECT_OK(tutti_group_destroy(group));
    }
    self.meet();
    if (self.rank == 0) {
      const std::vector<char> data(64 << 20);
      const std::jthread aborter([&] {
        std::this_thread::sleep_for(100ms);
        EXPECT_OK(tutti_group_abort(group, nullptr));
      });
      EXPECT_ERROR(tutti_send(data.data(), data.size(), TUTTI_INT8, 1, group, nullptr), TUTTI_ERROR_ABORTED, "rank 0");
    }
    self.meet();
    EXPECT_EQ(exercise({.count = 50021}, self.world), "");
  });
}

TEST_P(Faults, ARankThatFinalizesIsNamedByThoseThatWait) {
  for (const bool after_a_call : {false, true}) {
    run(GetParam().job(4), [&](const Rank& self) {
      if (after_a_call) {
        ASSERT_EQ(exercise({}, self.world), "");
      }
      if (self.rank == 2) return;
      EXPECT_ERROR(tutti_barrier(self.world, nullptr), TUTTI_ERROR_PEER, "barrier", "rank 2 (");
      self.meet();
    });
  }
}

TEST_P(Faults, ARankThatNeverCallsIsNamedAtTheTimeout) {
  run(GetParam().job(2, {"TUTTI_TIMEOUT=1s"}), [](const Rank& self) {
    if (self.rank == 0) {
      const auto start = std::chrono::steady_clock::now();
      EXPECT_ERROR(tutti_barrier(self.world, nullptr), TUTTI_ERROR_TIMEOUT, "barrier #1", "rank 1 (", "TUTTI_TIMEOUT");
      EXPECT_GE(std::chrono::steady_clock::now() - start, 1s);
    }
    self.meet();
  });
}

TEST_P(Faults, AnAbortFromAnyThreadReachesEveryMemberAndStream) {
  run(GetParam().job(5), [](const Rank& self) {
    if (self.rank == 3) {
      std::jthread([&] {
        std::this_thread::sleep_for(30ms);
        EXPECT_OK(tutti_group_abort(self.world, "loss is NaN"));
      }).join();
    }
    tutti_stream_t stream = nullptr;
    ASSERT_OK(tutti_stream_create(&stream));
    std::vector<float> data(2 << 20);
    tutti_result_t result =
        tutti_all_reduce(data.data(), data.data(), data.size(), TUTTI_FLOAT32, TUTTI_SUM, self.world, stream);
    if (result == TUTTI_SUCCESS) result = tutti_stream_wait(stream);
    EXPECT_ERROR(result, TUTTI_ERROR_ABORTED, "aborted by rank 3", "loss is NaN");
    EXPECT_ERROR(tutti_group_status(self.world), TUTTI_ERROR_ABORTED, "loss is NaN");
    EXPECT_OK(tutti_stream_destroy(stream));
  });
}

}  // namespace
}  // namespace tutti::test
