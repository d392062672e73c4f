// Compressed sums and averages of host buffers.
#include <tutti/tutti.hpp>

#include "runtime/compressed_call.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

constexpr const char* slow_link = "TUTTI_NET_MBPS=1000";
constexpr size_t compressible_count = 50'001;

void expect_within_bound(const std::vector<int>& hosts, const std::vector<unsigned>& seeds, size_t count) {
  const int size = static_cast<int>(hosts.size());
  std::vector<CompressedCall> calls;
  calls.reserve(seeds.size());
  for (const unsigned seed : seeds) calls.emplace_back(seed, size, count + 131 * seed);
  run({.size = size, .settings = {"TUTTI_ALGO=compressed"}, .hosts = hosts}, [&](const Rank& self) {
    for (size_t index = 0; index < calls.size(); ++index) {
      reference::Bytes in = calls[index].input_of(self.rank), out(in.size(), 0xff);
      const bool in_place = (index + self.rank) % 2 == 0;
      const uint8_t* result =
          calls[index].start(self.rank, in.data(), (in_place ? in : out).data(), self.world, nullptr);
      std::copy_n(result, calls[index].results[self.rank].size(), calls[index].results[self.rank].begin());
      EXPECT_TRUE(in_place || in == calls[index].input_of(self.rank));
    }
  });
  for (const CompressedCall& call : calls) EXPECT_EQ(call.fault(), "") << testing::PrintToString(hosts);
}

// Whether a call loses the low bits that rank 0 alone contributes.
bool rounds(const Rank& self, tutti_type_t type, tutti_op_t op, size_t count = compressible_count) {
  const reference::Bytes pair = reference::encode_all(type, {256, 1 + 0x1p-20L}), zeros(pair.size() * count / 2 + 8);
  reference::Bytes values, data = zeros;
  while (values.size() < zeros.size()) values.insert(values.end(), pair.begin(), pair.end());
  values.resize(count * pair.size() / 2);
  data.resize(values.size());
  if (self.rank == 0) data = values;
  EXPECT_OK(tutti_all_reduce(data.data(), data.data(), count, type, op, self.world, nullptr));
  return data != values;
}

// Every kind, type, operator and wire format, dealt out among the hosts' shapes.
TEST(Compression, KeepsTheErrorBound) {
  expect_within_bound({0, 1}, {0, 5, 10, 15, 20, 1}, 33'000);
  expect_within_bound({0, 1, 2, 3, 4}, {6, 11, 16, 21, 2, 12}, 33'000);
  expect_within_bound({0, 0, 1, 1}, {7, 17, 22, 3, 8, 13}, 33'000);
  expect_within_bound({0, 1, 2, 0, 1, 0}, {18, 23, 4, 9, 14, 19}, 33'000);
}

// Too long for the scratch memory of one pass.
TEST(Compression, KeepsTheErrorBoundOverPasses) {
  expect_within_bound({0, 1, 2, 3}, {0}, 1'400'001);
  expect_within_bound({0, 1, 0, 0}, {4}, 3'400'001);
}

TEST(SlowCompression, KeepsTheErrorBoundOnManyShapes) {
  std::mt19937 random(21);
  for (unsigned seed = 0; seed < 48; seed += 2) {
    std::vector<int> hosts{0, 1};
    for (unsigned more = random() % 12; more > 0; --more) hosts.push_back(static_cast<int>(random() % 9));
    expect_within_bound(hosts, {seed, seed + 1}, seed % 10 == 0 ? 5'000'000 : 200'000);
  }
}

TEST(Compression, TheSettingTouchesOnlyLongSumsOfTheTypesThatItShortens) {
  for (const std::string wire : {"none", "bfloat16", "int8"}) {
    SCOPED_TRACE(wire);
    run({.settings = {slow_link}, .hosts = {0, 1}, .settings_of_rank = {{1, {"TUTTI_COMPRESS=" + wire}}}},
        [&](const Rank& self) {
          EXPECT_EQ(rounds(self, TUTTI_FLOAT32, TUTTI_SUM), wire != "none");
          EXPECT_EQ(rounds(self, TUTTI_FLOAT16, TUTTI_SUM), wire == "int8");
          EXPECT_EQ(rounds(self, TUTTI_BFLOAT16, TUTTI_SUM), wire == "int8");
          EXPECT_FALSE(rounds(self, TUTTI_FLOAT64, TUTTI_SUM));
          EXPECT_FALSE(rounds(self, TUTTI_INT32, TUTTI_SUM));
          EXPECT_FALSE(rounds(self, TUTTI_FLOAT32, TUTTI_MAX));
          EXPECT_FALSE(rounds(self, TUTTI_FLOAT32, TUTTI_SUM, 16'383));
        });
  }
}

TEST(Compression, AnOperatorComesBeforeTheSetting) {
  run({.settings = {slow_link, "TUTTI_COMPRESS=int8"}, .hosts = {0, 1}}, [](const Rank& self) {
    std::vector<float> values(compressible_count, 1 + 0x1p-20F);
    values[0] = 1024;
    world().all_reduce(values, TUTTI_AVG);
    EXPECT_EQ(values[1], 0);
    values[1] = 1 + 0x1p-20F;
    world().all_reduce(values, Compressed(TUTTI_AVG, TUTTI_WIRE_BFLOAT16));
    EXPECT_EQ(values[1], 1);
    EXPECT_FALSE(rounds(self, TUTTI_FLOAT16, Compressed(TUTTI_SUM, TUTTI_WIRE_BFLOAT16)));
  });
}

TEST(Compression, LeavesOneHostAndOtherCallsExact) {
  run({.size = 3, .settings = {slow_link, "TUTTI_COMPRESS=int8"}}, [](const Rank& self) {
    for (const size_t count : {size_t{2}, compressible_count})
      EXPECT_FALSE(rounds(self, TUTTI_FLOAT32, Compressed(TUTTI_SUM, TUTTI_WIRE_INT8), count));
  });
  run({.settings = {slow_link}, .hosts = {0, 1}}, [](const Rank& self) {
    std::vector<float> values(compressible_count, self.rank == 0 ? 1 : 1 + 0x1p-20F);
    world().reduce(values, values, Compressed(TUTTI_AVG, TUTTI_WIRE_BFLOAT16), 0);
    EXPECT_TRUE(self.rank != 0 || values == std::vector(compressible_count, 1 + 0x1p-21F));
  });
}

TEST(Compression, RanksMustAgreeOnTheWireFormat) {
  for (const bool other_compresses : {true, false}) {
    run({.size = 3, .settings = {slow_link}, .hosts = {0, 1, 2}}, [&](const Rank& self) {
      const Compressed op(TUTTI_SUM, self.rank == 0 ? TUTTI_WIRE_INT8 : TUTTI_WIRE_BFLOAT16);
      std::vector<float> values(compressible_count);
      EXPECT_ERROR(
          tutti_all_reduce(values.data(), values.data(), values.size(), TUTTI_FLOAT32,
                           self.rank == 0 || other_compresses ? tutti_op_t{op} : TUTTI_SUM, self.world, nullptr),
          TUTTI_ERROR_MISMATCH, "the same wire format", "int8", other_compresses ? "bfloat16" : "none");
    });
  }
  expect_init_error({.settings_of_rank = {{0, {"TUTTI_COMPRESS=int8"}}, {1, {"TUTTI_COMPRESS=bfloat16"}}}},
                    TUTTI_ERROR_SETTING, {"TUTTI_COMPRESS is bfloat16 on rank 1, but int8 on rank 0"});
}

TEST(Compression, IsRefusedWithReproducibleResults) {
  expect_init_error({.settings_of_rank = {{0, {"TUTTI_COMPRESS=int8"}}, {1, {"TUTTI_REPRODUCIBLE=1"}}}},
                    TUTTI_ERROR_SETTING, {"TUTTI_COMPRESS=int8", "TUTTI_REPRODUCIBLE"});
  run({.settings = {"TUTTI_REPRODUCIBLE=1", "TUTTI_COMPRESS=none"}}, [](const Rank& self) {
    float value = 1;
    const Compressed op(TUTTI_SUM, TUTTI_WIRE_INT8);
    EXPECT_ERROR(tutti_all_reduce(&value, &value, 1, TUTTI_FLOAT32, op, self.world, nullptr), TUTTI_ERROR_ARGUMENT,
                 "TUTTI_REPRODUCIBLE");
  });
}

TEST(Compression, RefusesBadArguments) {
  run({.size = 1}, [](const Rank& self) {
    constexpr tutti_result_t refused = TUTTI_ERROR_ARGUMENT;
    tutti_op_t op{};
    EXPECT_ERROR(tutti_op_create_compressed(TUTTI_MAX, TUTTI_WIRE_INT8, &op), refused, "is max, but must be TUTTI_SUM");
    EXPECT_ERROR(tutti_op_create_compressed(TUTTI_SUM, 0, &op), refused, "0 is not a wire format");
    EXPECT_ERROR(tutti_op_create_compressed(TUTTI_SUM, TUTTI_WIRE_INT8, nullptr), refused, "out");
    const Compressed mean(TUTTI_AVG, TUTTI_WIRE_INT8);
    double value = 1;
    for (const tutti_type_t type : {TUTTI_FLOAT64, TUTTI_INT32})
      EXPECT_ERROR(tutti_all_reduce(&value, &value, 1, type, mean, self.world, nullptr), refused, "takes float32");
    EXPECT_ERROR(tutti_scan(&value, &value, 1, TUTTI_FLOAT32, mean, self.world, nullptr), refused, "no average");
  });
}

}  // namespace
}  // namespace tutti::test
