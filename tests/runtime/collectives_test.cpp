// Every collective gives the reference's result, whatever the transport, algorithm, type and size.
#include <numeric>

#include "kernels/reference.h"
#include "plan/planner.h"
#include "runtime/exercise.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

class Collectives : public testing::TestWithParam<Transport> {};
INSTANTIATE_TEST_SUITE_P(On, Collectives, testing::ValuesIn(transports()), name_of_transport);

TEST_P(Collectives, AreRightForAnyRankCountAndCount) {
  for (const int size : {1, 2, 3, 5, 8}) {
    run(GetParam().job(size), [](const Rank& self) {
      EXPECT_EQ(exercise_all(self.world, {0, 1, 2, 7, 260, 261, 4099, 20011}), "");
    });
  }
}

TEST_P(Collectives, AreRightInSeveralPasses) {
  run(GetParam().job(3), [](const Rank& self) { EXPECT_EQ(exercise_all(self.world, {600011}), ""); });
}

TEST_P(Collectives, AreRightOnAStream) {
  run(GetParam().job(3), [](const Rank& self) {
    tutti_stream_t stream = nullptr;
    ASSERT_OK(tutti_stream_create(&stream));
    EXPECT_EQ(exercise_all(self.world, {0, 5, 30011}, stream), "");
    EXPECT_OK(tutti_stream_destroy(stream));
  });
}

TEST_P(Collectives, AreRightInTuttisMemory) {
  run(GetParam().job(3), [](const Rank& self) {
    for (const Kind kind : all_kinds()) {
      for (const bool in_place : {false, true}) {
        EXPECT_EQ(
            exercise({.kind = kind, .count = 10007, .root = 2, .in_place = in_place, .tutti_memory = self.rank != 1},
                     self.world),
            "");
      }
    }
  });
}

TEST_P(Collectives, PremultiplyByEachRanksOwnScalar) {
  run(GetParam().job(3), [](const Rank& self) {
    for (const Kind kind : {Kind::all_reduce, Kind::reduce, Kind::reduce_scatter, Kind::reduce_scatter_v}) {
      for (tutti_type_t type = 0; type < TUTTI_TYPE_COUNT; ++type) {
        EXPECT_EQ(exercise({.kind = kind, .count = 37, .type = type, .in_place = type % 2 == 0, .premultiplied = true},
                           self.world),
                  "");
      }
    }
  });
}

TEST(Premultiplication, WorksInSeveralPasses) {
  run({.size = 2}, [](const Rank& self) {
    for (const Kind kind : {Kind::all_reduce, Kind::reduce_scatter, Kind::reduce_scatter_v}) {
      EXPECT_EQ(
          exercise(
              {.kind = kind, .count = 600011, .type = TUTTI_INT64, .in_place = self.rank == 0, .premultiplied = true},
              self.world),
          "");
    }
  });
}

class Algorithm : public testing::TestWithParam<std::string> {
 protected:
  static std::string forced() { return "TUTTI_ALGO=" + GetParam(); }
};

std::vector<std::string> algorithm_names() {
  std::vector<std::string> names;
  for (const plan::Algorithm algorithm : plan::all_algorithms()) {
    // It needs a network that reduces, which tests/device and tests/reducer have. Compression rounds.
    if (algorithm != plan::Algorithm::in_network && algorithm != plan::Algorithm::compressed)
      names.emplace_back(plan::name(algorithm));
  }
  return names;
}
INSTANTIATE_TEST_SUITE_P(Forced, Algorithm, testing::ValuesIn(algorithm_names()),
                         [](const auto& each) { return each.param; });

TEST_P(Algorithm, IsUsed) {
  const TemporaryFile log;
  run({.size = 4, .settings = {forced(), "TUTTI_DEBUG=debug", "TUTTI_DEBUG_FILE=" + log.path()}, .hosts = {0, 0, 1, 1}},
      [](const Rank& self) { EXPECT_EQ(exercise_all(self.world, {9}), ""); });
  EXPECT_THAT(log.read(), testing::HasSubstr("uses " + GetParam() + "."));
}

TEST_P(Algorithm, IsRightForEveryTypeAndOperator) {
  run({.size = 5, .settings = {forced()}, .hosts = {0, 1, 0, 0, 1}}, [](const Rank& self) {
    for (tutti_type_t type = 0; type < TUTTI_TYPE_COUNT; ++type) {
      for (tutti_op_t op = 0; op < TUTTI_OP_COUNT; ++op) {
        if (!reference::applies(type, op)) continue;
        for (const Kind kind : {Kind::all_reduce, Kind::reduce, Kind::reduce_scatter}) {
          EXPECT_EQ(exercise({.kind = kind, .count = 37, .type = type, .op = op, .root = op % 5}, self.world), "");
        }
      }
    }
  });
}

TEST_P(Algorithm, IsRightInPlaceOnSixteenRanksOverTwoHosts) {
  Job job{.size = 16, .settings = {forced()}, .hosts = std::vector<int>(16)};
  std::fill(job.hosts.begin() + 8, job.hosts.end(), 1);
  run(job, [](const Rank& self) {
    for (const Kind kind : all_kinds()) {
      for (const size_t count : {size_t{3}, size_t{531}})
        EXPECT_EQ(exercise({.kind = kind, .count = count, .root = 11, .in_place = true}, self.world), "");
    }
  });
}

TEST_P(Algorithm, IsRightInSeveralPasses) {
  run({.size = 3, .settings = {forced()}, .hosts = {0, 1, 0}}, [](const Rank& self) {
    // Plain arithmetic instead of the reference, which is slow at this size.
    const size_t n = 700001;
    const auto rank = static_cast<size_t>(self.rank);
    std::vector<uint64_t> in(3 * n);
    std::vector<uint64_t> out(3 * n);
    std::iota(in.begin(), in.end(), rank << 40);
    const auto first_wrong = [&](size_t count, auto expected) {
      size_t i = 0;
      while (i < count && out[i] == expected(i)) ++i;
      return i == count ? -1 : static_cast<int64_t>(i);
    };
    ASSERT_OK(tutti_all_reduce(in.data(), out.data(), 3 * n, TUTTI_UINT64, TUTTI_SUM, self.world, nullptr));
    EXPECT_EQ(first_wrong(3 * n, [](size_t i) { return 3 * i + (size_t{3} << 40); }), -1);
    ASSERT_OK(tutti_reduce_scatter(in.data(), out.data(), n, TUTTI_UINT64, TUTTI_SUM, self.world, nullptr));
    EXPECT_EQ(first_wrong(n, [&](size_t i) { return 3 * (rank * n + i) + (size_t{3} << 40); }), -1);
    ASSERT_OK(tutti_all_gather(in.data(), out.data(), n, TUTTI_UINT64, self.world, nullptr));
    EXPECT_EQ(first_wrong(3 * n, [&](size_t i) { return (i / n << 40) + i % n; }), -1);
    ASSERT_OK(tutti_all_to_all(in.data(), out.data(), n, TUTTI_UINT64, self.world, nullptr));
    EXPECT_EQ(first_wrong(3 * n, [&](size_t i) { return (i / n << 40) + rank * n + i % n; }), -1);
    ASSERT_OK(tutti_scatter(in.data(), out.data(), n, TUTTI_UINT64, 1, self.world, nullptr));
    EXPECT_EQ(first_wrong(n, [&](size_t i) { return (size_t{1} << 40) + rank * n + i; }), -1);
    ASSERT_OK(tutti_broadcast(in.data(), out.data(), 3 * n, TUTTI_UINT64, 2, self.world, nullptr));
    EXPECT_EQ(first_wrong(3 * n, [&](size_t i) { return (size_t{2} << 40) + i; }), -1);
  });
}

TEST(ManyRanks, SixtyFourOnUnevenHostsAreRight) {
  Job job{.size = 64};
  for (int rank = 0; rank < job.size; ++rank) job.hosts.push_back(rank < 40 ? 0 : 1 + rank % 3);
  run(job, [](const Rank& self) {
    for (const Kind kind : {Kind::all_reduce, Kind::broadcast, Kind::all_gather, Kind::reduce_scatter}) {
      EXPECT_EQ(exercise({.kind = kind, .count = 5, .root = 41}, self.world), "");
    }
  });
}

TEST(Barrier, HoldsEveryRankUntilTheLastHasCome) {
  std::atomic<int> arrived{0};
  run({.size = 5}, [&](const Rank& self) {
    for (int round = 1; round <= 20; ++round) {
      if (self.rank == round % 5) usleep(1000);
      ++arrived;
      ASSERT_OK(tutti_barrier(self.world, nullptr));
      EXPECT_GE(arrived, 5 * round);
    }
  });
}

class SlowHugeBuffers : public testing::TestWithParam<Transport> {};
INSTANTIATE_TEST_SUITE_P(Slow, SlowHugeBuffers, testing::ValuesIn(transports()), name_of_transport);

// A period that is prime, so that a block that lands at a power of two from its place shows.
void fill_pattern(uint8_t* data, size_t bytes, size_t seed) {
  for (size_t i = 0; i < bytes; ++i) data[i] = static_cast<uint8_t>((i + seed) % 251);
}

bool has_pattern(const uint8_t* data, size_t bytes, size_t seed, size_t factor = 1) {
  for (size_t i = 0; i < bytes; ++i) {
    if (data[i] != static_cast<uint8_t>((i + seed) % 251 * factor)) return false;
  }
  return true;
}

TEST_P(SlowHugeBuffers, GatherPastTwoGibibytes) {
  run(GetParam().job(2), [](const Rank& self) {
    const size_t block = (size_t{1} << 30) + 1;
    const auto rank = static_cast<size_t>(self.rank);
    std::vector<uint8_t> data(2 * block);
    fill_pattern(&data[rank * block], block, rank);
    ASSERT_OK(tutti_all_gather(&data[rank * block], data.data(), block, TUTTI_UINT8, self.world, nullptr));
    EXPECT_TRUE(has_pattern(data.data(), block, 0) && has_pattern(&data[block], block, 1));
  });
}

TEST_P(SlowHugeBuffers, ReducePastFourGibibytes) {
  run(GetParam().job(2), [](const Rank& self) {
    std::vector<uint8_t> data((size_t{1} << 32) + 5);
    fill_pattern(data.data(), data.size(), 0);
    ASSERT_OK(tutti_all_reduce(data.data(), data.data(), data.size(), TUTTI_UINT8, TUTTI_SUM, self.world, nullptr));
    EXPECT_TRUE(has_pattern(data.data(), data.size(), 0, 2));
  });
}

}  // namespace
}  // namespace tutti::test
