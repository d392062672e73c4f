// Bad arguments are refused by name, and leave the group usable.
#include <thread>

#include "api/boundary.h"
#include "runtime/exercise.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

constexpr tutti_result_t refused = TUTTI_ERROR_ARGUMENT;

TEST(Arguments, CountZeroNeedsNoBuffers) {
  run({.size = 3}, [](const Rank& self) {
    const size_t zeros[3] = {};
    EXPECT_OK(tutti_all_reduce(nullptr, nullptr, 0, TUTTI_FLOAT32, TUTTI_SUM, self.world, nullptr));
    EXPECT_OK(tutti_broadcast(nullptr, nullptr, 0, TUTTI_FLOAT32, 1, self.world, nullptr));
    EXPECT_OK(tutti_all_gather(nullptr, nullptr, 0, TUTTI_FLOAT32, self.world, nullptr));
    EXPECT_OK(tutti_all_to_all_v(nullptr, zeros, nullptr, nullptr, zeros, nullptr, TUTTI_FLOAT32, self.world, nullptr));
    EXPECT_OK(tutti_batch(nullptr, 0, self.world, nullptr));
  });
}

TEST(Arguments, MistakesOfEveryRankLeaveTheGroupUsable) {
  run({.size = 2}, [](const Rank& self) {
    float a[8] = {};
    float b[8] = {};
    tutti_group_t g = self.world;
    const std::string who = "on group \"world\", rank " + std::to_string(self.rank);
    EXPECT_ERROR(tutti_all_reduce(a, b, SIZE_MAX / 2, TUTTI_FLOAT32, TUTTI_SUM, g, nullptr), refused, "all_reduce", who,
                 "overflows");
    EXPECT_ERROR(tutti_all_gather(a, b, SIZE_MAX / 3, TUTTI_INT8, g, nullptr), refused, "overflows");
    EXPECT_ERROR(tutti_all_reduce(nullptr, b, 1, TUTTI_FLOAT32, TUTTI_SUM, g, nullptr), refused,
                 "input buffer is NULL");
    EXPECT_ERROR(tutti_all_to_all(a, nullptr, 1, TUTTI_FLOAT32, g, nullptr), refused, "output buffer is NULL");
    EXPECT_ERROR(tutti_broadcast(a, a, 1, TUTTI_FLOAT32, 2, g, nullptr), refused, "root is 2", "0 to 1");
    EXPECT_ERROR(tutti_gather(a, b, 1, TUTTI_FLOAT32, -1, g, nullptr), refused, "root is -1");
    EXPECT_ERROR(tutti_all_reduce(a, b, 1, -1, TUTTI_SUM, g, nullptr), refused, "-1 is not a type");
    EXPECT_ERROR(tutti_all_reduce(a, b, 1, TUTTI_FLOAT32, 8, g, nullptr), refused, "8 is not an operator");
    EXPECT_ERROR(tutti_all_reduce(a, b, 1, TUTTI_FLOAT32, TUTTI_BXOR, g, nullptr), refused,
                 "bxor takes integers, not float32");
    EXPECT_ERROR(tutti_all_gather_v(a, b, nullptr, nullptr, TUTTI_FLOAT32, g, nullptr), refused, "counts are NULL");
    EXPECT_ERROR(tutti_barrier(g, reinterpret_cast<tutti_stream_t>(a)), TUTTI_ERROR_STALE_HANDLE, "tutti_stream_wrap");
    EXPECT_ERROR(tutti_barrier(nullptr, nullptr), refused, "group is NULL");
    EXPECT_EQ(exercise({}, g), "");
  });
}

TEST(Arguments, OverlapThatIsNotInPlaceIsRefused) {
  run({.size = 2}, [](const Rank& self) {
    float a[16] = {};
    const size_t counts[] = {2, 2};
    const size_t overlapping[] = {0, 1};
    const size_t shifted[] = {1, 3};
    tutti_group_t g = self.world;
    EXPECT_ERROR(tutti_all_reduce(a, a + 1, 4, TUTTI_FLOAT32, TUTTI_SUM, g, nullptr), refused, "overlap",
                 "the same buffer");
    EXPECT_ERROR(tutti_all_gather(a + 1, a, 4, TUTTI_FLOAT32, g, nullptr), refused, "this rank's block of the output");
    EXPECT_ERROR(tutti_reduce_scatter(a, a + 1, 4, TUTTI_FLOAT32, TUTTI_SUM, g, nullptr), refused,
                 "block of the input");
    EXPECT_ERROR(tutti_all_gather_v(a + 8, a, counts, overlapping, TUTTI_FLOAT32, g, nullptr), refused,
                 "blocks overlap");
    EXPECT_ERROR(tutti_all_to_all_v(a, counts, nullptr, a, counts, shifted, TUTTI_FLOAT32, g, nullptr), refused,
                 "same counts and offsets");
    EXPECT_OK(tutti_all_reduce(a, a + 4, 4, TUTTI_FLOAT32, TUTTI_SUM, g, nullptr));
  });
}

TEST(Arguments, MistakesInTransfersAreNamedAndAbortTheGroup) {
  float a[8] = {};
  const std::pair<std::vector<tutti_transfer_t>, const char*> mistakes[] = {
      {{{TUTTI_SEND, a, 1, TUTTI_FLOAT32, 2}}, "peer is 2"},
      {{{TUTTI_RECV, a, 1, 99, 1}}, "99 is not a type"},
      {{{TUTTI_SEND, a, 1, TUTTI_FLOAT32, 0}}, "to itself"},
      {{{TUTTI_SEND, a, 4, TUTTI_FLOAT32, 1}, {TUTTI_RECV, a + 3, 4, TUTTI_FLOAT32, 1}}, "overlaps"}};
  for (const auto& mistake : mistakes) {
    run({.size = 2}, [&](const Rank& self) {
      if (self.rank == 0) {
        EXPECT_ERROR(tutti_batch(mistake.first.data(), mistake.first.size(), self.world, nullptr), refused,
                     "batch on group \"world\", rank 0", mistake.second);
      }
      EXPECT_ERROR(tutti_barrier(self.world, nullptr), TUTTI_ERROR_ABORTED, mistake.second);
    });
  }
}

TEST(Arguments, ARefusedCallOnOneRankIsNotReplacedByItsNext) {
  run({.size = 2}, [](const Rank& self) {
    int value = 1;
    if (self.rank == 0) {
      EXPECT_ERROR(tutti_all_reduce(nullptr, &value, 1, TUTTI_INT32, TUTTI_SUM, self.world, nullptr), refused, "NULL");
    }
    EXPECT_ERROR(tutti_all_reduce(&value, &value, 1, TUTTI_INT32, TUTTI_SUM, self.world, nullptr), TUTTI_ERROR_MISMATCH,
                 "all_reduce #1", "rank 0 (", "refused");
  });
}

TEST(Arguments, APremulSumKeepsItsTypeAndCanBeDestroyedOnce) {
  run({.size = 2}, [](const Rank& self) {
    const float scalar = self.rank == 0 ? 0.5F : 4.0F;
    float value = 2;
    tutti_op_t op = 0;
    ASSERT_OK(tutti_op_create_premul_sum(&scalar, TUTTI_FLOAT32, &op));
    EXPECT_ERROR(tutti_all_reduce(&value, &value, 1, TUTTI_INT32, op, self.world, nullptr), refused,
                 "scalar is float32");
    EXPECT_OK(tutti_all_reduce(&value, &value, 1, TUTTI_FLOAT32, op, self.world, nullptr));
    EXPECT_EQ(value, 9);
    EXPECT_OK(tutti_op_destroy(op));
    EXPECT_ERROR(tutti_op_destroy(op), TUTTI_ERROR_STALE_HANDLE, "destroyed");
    EXPECT_ERROR(tutti_op_destroy(TUTTI_SUM), refused, "built in");
  });
}

TEST(Arguments, MemoryIsReleasedOnlyByTheCallThatMatches) {
  run({.size = 1}, [](const Rank&) {
    char own[64];
    void* allocated = nullptr;
    ASSERT_OK(tutti_mem_alloc(&allocated, 100));
    ASSERT_OK(tutti_mem_register(own, 32));
    EXPECT_ERROR(tutti_mem_register(own + 31, 8), refused, "already registered");
    EXPECT_ERROR(tutti_mem_free(own), refused, "did not come from tutti_mem_alloc");
    EXPECT_ERROR(tutti_mem_deregister(allocated), refused, "tutti_mem_register");
    EXPECT_OK(tutti_mem_deregister(own));
    EXPECT_OK(tutti_mem_free(allocated));
    EXPECT_ERROR(tutti_mem_free(allocated), refused, "already released");
    EXPECT_ERROR(tutti_mem_alloc(&allocated, SIZE_MAX), TUTTI_ERROR_SYSTEM, "Cannot allocate");
  });
}

class Sequences : public testing::TestWithParam<Transport> {};
INSTANTIATE_TEST_SUITE_P(On, Sequences, testing::ValuesIn(transports()), name_of_transport);

TEST_P(Sequences, PassTwoToThe31And32) {
  for (const uint64_t start : {(uint64_t{1} << 31) - 50, (uint64_t{1} << 32) - 50}) {
    run(GetParam().job(3), [&](const Rank& self) {
      pin_group(self.world)->communicator().sequencer().refuse("", start);
      for (size_t call = 0; call < 100; ++call) ASSERT_EQ(exercise({.count = call}, self.world), "");
    });
  }
}

TEST_P(Sequences, TwoThreadsInOneGroupTakeTurns) {
  run(GetParam().job(2), [](const Rank& self) {
    const auto reduce_often = [&] {
      for (int call = 0; call < 200; ++call) {
        std::vector<int> data(3000, self.rank + 1);
        ASSERT_OK(tutti_all_reduce(data.data(), data.data(), data.size(), TUTTI_INT32, TUTTI_SUM, self.world, nullptr));
        ASSERT_EQ(data, std::vector<int>(3000, 3));
      }
    };
    const std::jthread other(reduce_often);
    reduce_often();
  });
}

}  // namespace
}  // namespace tutti::test
