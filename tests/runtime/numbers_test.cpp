// The promises about the values and bits of results.
#include <cfloat>
#include <cmath>
#include <cstring>
#include <mutex>
#include <set>

#include "kernels/reference.h"
#include "runtime/exercise.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

// What an all-reduce of one value for each rank gives, which must be the same in the vector body and in the tail.
long double combine(const Rank& self, tutti_type_t type, tutti_op_t op, const std::vector<long double>& value_of_rank) {
  const size_t count = 131;
  reference::Bytes data =
      reference::encode_all(type, std::vector<long double>(count, value_of_rank[static_cast<size_t>(self.rank)]));
  EXPECT_OK(tutti_all_reduce(data.data(), data.data(), count, type, op, self.world, nullptr));
  const size_t bytes = reference::element_bytes(type);
  EXPECT_EQ(std::memcmp(data.data(), data.data() + bytes, data.size() - bytes), 0);
  return reference::decode(type, data.data());
}

constexpr tutti_type_t float_types[] = {TUTTI_FLOAT16,     TUTTI_BFLOAT16,    TUTTI_FLOAT32,    TUTTI_FLOAT64,
                                        TUTTI_LONG_DOUBLE, TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2};

TEST(Numbers, NanPassesThroughMinAndMaxFromEveryRank) {
  run({.size = 4}, [](const Rank& self) {
    for (const tutti_type_t type : float_types) {
      for (size_t holder = 0; holder < 4; ++holder) {
        std::vector<long double> values{1, 2, 3, 4};
        values[holder] = NAN;
        EXPECT_TRUE(std::isnan(combine(self, type, TUTTI_MIN, values)));
        EXPECT_TRUE(std::isnan(combine(self, type, TUTTI_MAX, values)));
      }
    }
  });
}

TEST(Numbers, NegativeZeroIsLessThanPositiveZero) {
  run({.size = 2}, [](const Rank& self) {
    for (const tutti_type_t type : float_types) {
      for (const auto& zeros : {std::vector{0.0L, -0.0L}, std::vector{-0.0L, 0.0L}}) {
        EXPECT_TRUE(std::signbit(combine(self, type, TUTTI_MIN, zeros)));
        EXPECT_FALSE(std::signbit(combine(self, type, TUTTI_MAX, zeros)));
      }
    }
  });
}

TEST(Numbers, IntegersWrapAndAverageTowardZero) {
  run({.size = 2}, [](const Rank& self) {
    EXPECT_EQ(combine(self, TUTTI_INT8, TUTTI_SUM, {120, 100}), -36);
    EXPECT_EQ(combine(self, TUTTI_INT8, TUTTI_AVG, {120, 100}), 110);
    EXPECT_EQ(combine(self, TUTTI_INT8, TUTTI_WRAPPING_AVG, {120, 100}), -18);
    EXPECT_EQ(combine(self, TUTTI_FLOAT32, TUTTI_WRAPPING_AVG, {120, 101}), 110.5);
    EXPECT_EQ(combine(self, TUTTI_UINT64, TUTTI_AVG, {0x1p64L - 1, 0x1p64L - 2}), 0x1p64L - 2);
    EXPECT_EQ(combine(self, TUTTI_INT64, TUTTI_AVG, {-0x1p63L, -0x1p63L + 1}), -0x1p63L + 1);
    EXPECT_EQ(combine(self, TUTTI_INT32, TUTTI_AVG, {2, 4}), 3);
    EXPECT_EQ(combine(self, TUTTI_INT32, TUTTI_AVG, {-2, -5}), -3);
    EXPECT_EQ(combine(self, TUTTI_INT64, TUTTI_AVG, {0x1p60L + 1, 0x1p60L + 6}), 0x1p60L + 3);
    EXPECT_EQ(combine(self, TUTTI_UINT16, TUTTI_BAND, {3, 3}), 3);
    EXPECT_EQ(combine(self, TUTTI_UINT16, TUTTI_BOR, {3, 3}), 3);
    EXPECT_EQ(combine(self, TUTTI_UINT16, TUTTI_BXOR, {3, 3}), 0);
  });
}

// The longest count takes more than one window of limbs.
TEST(Numbers, IntegerAveragesAreRightInEveryKindOfCall) {
  for (const Job& job : {Job{.size = 1}, Job{.size = 3}, Transport{.host_count = 2}.job(5)}) {
    run(job, [](const Rank& self) {
      for (const Kind kind : {Kind::all_reduce, Kind::reduce, Kind::reduce_scatter, Kind::reduce_scatter_v}) {
        Exercise call{.kind = kind, .root = self.size - 1, .in_place = self.rank % 2 == 0};
        for (call.type = TUTTI_INT8; call.type <= TUTTI_UINT64; ++call.type) {
          for (const tutti_op_t op : {TUTTI_AVG, TUTTI_WRAPPING_AVG}) {
            call.op = op;
            call.count = call.type == TUTTI_INT8 ? 0 : call.type % 2 == 0 ? 5 : 1031;
            EXPECT_EQ(exercise(call, self.world), "");
          }
        }
        if (self.size != 3) continue;
        call.count = kind == Kind::all_reduce || kind == Kind::reduce ? 262147 : 70001;
        call.type = TUTTI_INT64;
        call.op = TUTTI_AVG;
        EXPECT_EQ(exercise(call, self.world), "");
      }
    });
  }
}

TEST(Numbers, AnAverageOfFiniteValuesIsFinite) {
  for (const char* algorithm : {"direct", "ring", "tree", "recursive_doubling", "halving_doubling", "two_level"}) {
    run(Transport{.host_count = 3}.job(10, {std::string("TUTTI_ALGO=") + algorithm}), [](const Rank& self) {
      const std::pair<tutti_type_t, long double> cases[] = {
          {TUTTI_FLOAT16, 60000}, {TUTTI_BFLOAT16, 0x1.fep127L}, {TUTTI_FLOAT32, FLT_MAX}, {TUTTI_FLOAT64, -DBL_MAX}};
      for (const auto& [type, value] : cases) EXPECT_EQ(combine(self, type, TUTTI_AVG, std::vector(10, value)), value);
    });
  }
}

TEST(Numbers, EveryRankAndEveryRunGetsTheSameBits) {
  for (const char* algorithm : {"", "ring", "recursive_doubling", "two_level_ring"}) {
    std::mutex mutex;
    std::set<reference::Bytes> results;
    for (size_t misalignment = 0; misalignment < 2; ++misalignment) {
      run(Transport{.host_count = 2}.job(6, {std::string("TUTTI_ALGO=") + algorithm}), [&](const Rank& self) {
        std::mt19937_64 random(static_cast<uint64_t>(self.rank));
        const size_t count = 50021;
        reference::Bytes data = reference::random_elements(TUTTI_FLOAT32, count, random);
        data.insert(data.begin(), misalignment * 4, 0);
        ASSERT_OK(tutti_all_reduce(&data[misalignment * 4], &data[misalignment * 4], count, TUTTI_FLOAT32, TUTTI_SUM,
                                   self.world, nullptr));
        const std::lock_guard lock(mutex);
        results.emplace(data.end() - count * 4, data.end());
      });
    }
    EXPECT_EQ(results.size(), 1U) << algorithm;
  }
}

class Reproducible : public testing::TestWithParam<Transport> {};
INSTANTIATE_TEST_SUITE_P(On, Reproducible, testing::ValuesIn(transports()), name_of_transport);

TEST_P(Reproducible, GivesTheSameBitsAtEverySizeAndOffset) {
  run(GetParam().job(4, {"TUTTI_REPRODUCIBLE=on"}), [](const Rank& self) {
    // (1e8 + 1) + (-1e8 + 1) is 0 in float32; from left to right it is 1, and exactly it is 2.
    const float own = std::array{1e8F, 1.0F, -1e8F, 1.0F}[static_cast<size_t>(self.rank)];
    for (const size_t count : {size_t{1}, size_t{4} << 10, size_t{16} << 20}) {
      std::vector<float> data(count, own);
      ASSERT_OK(tutti_all_reduce(data.data(), data.data(), count, TUTTI_FLOAT32, TUTTI_SUM, self.world, nullptr));
      EXPECT_EQ(static_cast<size_t>(std::count(data.begin(), data.end(), 0.0F)), count);
    }
  });
}

TEST_P(Reproducible, FollowsTheFixedTreeEvenWhereAnotherAlgorithmIsForced) {
  run(GetParam().job(7, {"TUTTI_REPRODUCIBLE=1", "TUTTI_ALGO=ring"}), [](const Rank& self) {
    for (const Kind kind : {Kind::all_reduce, Kind::reduce, Kind::reduce_scatter, Kind::reduce_scatter_v}) {
      for (const tutti_type_t type : {TUTTI_FLOAT32, TUTTI_BFLOAT16, TUTTI_FLOAT8_E4M3}) {
        for (const tutti_op_t op : {TUTTI_SUM, TUTTI_AVG}) {
          EXPECT_EQ(exercise({.kind = kind, .count = 1031, .type = type, .op = op, .root = 3, .any_values = true},
                             self.world),
                    "");
        }
      }
    }
  });
}

}  // namespace
}  // namespace tutti::test
