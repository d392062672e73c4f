// The benchmark's own parts: its check must notice faults, and its timing must treat both contenders alike.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <thread>
#include <tutti/tutti.hpp>

#include "bench/element.h"
#include "bench/measure.h"
#include "bench/plot.h"
#include "bench/report.h"
#include "bench/test_data.h"
#include "bench/tuning_rules.h"

namespace tutti::bench {
namespace {

constexpr Series sum_series{{"all_reduce", Pattern::all_reduce}, TUTTI_FLOAT32, TUTTI_SUM};

std::byte* bytes_of(std::vector<float>& values) { return reinterpret_cast<std::byte*>(values.data()); }

TEST(Element, NarrowFloatsHaveTheirStandardBits) {
  const std::pair<tutti_type_t, uint16_t> sixes[] = {
      {TUTTI_FLOAT16, 0x4600}, {TUTTI_BFLOAT16, 0x40c0}, {TUTTI_FLOAT8_E4M3, 0x4c}, {TUTTI_FLOAT8_E5M2, 0x46}};
  for (const auto& [type, expected] : sixes) {
    uint16_t bits = 0;
    store_element(type, 6, reinterpret_cast<std::byte*>(&bits));
    EXPECT_EQ(bits, expected);
    EXPECT_EQ(load_element(type, reinterpret_cast<std::byte*>(&bits)), 6);
  }
}

TEST(TestData, CountsUnwrittenMissingChangedAndShiftedElements) {
  constexpr int rank_count = 3;
  constexpr size_t element_count = 10'007;
  const TestData data(sum_series, rank_count);
  std::vector<float> in(element_count), out(element_count), sum(element_count);
  Call call;
  for (int rank = 0; rank < rank_count; ++rank) {
    call = make_call(sum_series, element_count, false, rank, rank_count, bytes_of(in), bytes_of(out));
    data.fill(call);
    EXPECT_EQ(data.count_wrong(call, 0, bytes_of(sum)), element_count) << "a rank's term is missing";
    for (size_t i = 0; i < element_count; ++i) sum[i] += in[i];
  }
  EXPECT_EQ(data.count_wrong(call, 0, bytes_of(out)), element_count);
  EXPECT_EQ(data.count_wrong(call, 0, bytes_of(sum)), 0U);
  sum.back() += 1;
  EXPECT_EQ(data.count_wrong(call, 0, bytes_of(sum)), 1U);
  std::rotate(sum.begin(), sum.begin() + 4096, sum.end());
  EXPECT_GT(data.count_wrong(call, 0, bytes_of(sum)), element_count * 99 / 100);
}

TEST(TestData, TellsTheTwoScansApart) {
  constexpr int rank_count = 4;
  constexpr size_t element_count = 100;
  const Series inclusive{{"scan", Pattern::scan}, TUTTI_FLOAT32, TUTTI_SUM};
  const Series exclusive{{"exclusive_scan", Pattern::exclusive_scan}, TUTTI_FLOAT32, TUTTI_SUM};
  std::vector<float> in(element_count), out(element_count), sum(element_count);
  for (int rank = 0; rank < rank_count; ++rank) {
    const auto wrong_for = [&](const Series& series) {
      const Call call = make_call(series, element_count, false, rank, rank_count, bytes_of(in), bytes_of(out));
      const TestData data(series, rank_count);
      data.fill(call);
      return data.count_wrong(call, 0, bytes_of(sum));
    };
    EXPECT_EQ(wrong_for(exclusive), 0U);
    EXPECT_EQ(wrong_for(inclusive), element_count);
    for (size_t i = 0; i < element_count; ++i) sum[i] += in[i];
    EXPECT_EQ(wrong_for(exclusive), rank == 0 ? 0 : element_count);
    EXPECT_EQ(wrong_for(inclusive), 0U);
  }
}

TEST(TestData, SumsOfManyRanksStayExactInTheNarrowestType) {
  constexpr int rank_count = 64;
  constexpr size_t element_count = 100;
  const Series series{sum_series.collective, TUTTI_FLOAT8_E5M2, TUTTI_SUM};
  std::vector<std::byte> in(element_count), out(element_count);
  std::vector<long double> sums(element_count);
  for (int rank = 0; rank < rank_count; ++rank) {
    TestData(series, rank_count).fill(make_call(series, element_count, false, rank, rank_count, in.data(), out.data()));
    for (size_t i = 0; i < element_count; ++i) sums[i] += load_element(series.type, &in[i]);
  }
  EXPECT_GT(*std::min_element(sums.begin(), sums.end()), 0);
  EXPECT_LE(*std::max_element(sums.begin(), sums.end()), 8);
}

// An all-reduce of one rank that leaves out the last elements, and writes its letter to a log for each call.
class FakeContender final : public Contender {
 public:
  FakeContender(char letter, size_t left_out, std::string& log) : letter_(letter), left_out_(left_out), log_(log) {}
  std::string description() const override { return {letter_}; }
  bool prepare(const Call&) override { return true; }
  void run(const Call& call, int) override {
    std::memcpy(call.out, call.in, (call.count - left_out_) * sizeof(float));
    log_ += letter_;
  }
  void barrier() override {}

 private:
  char letter_;
  size_t left_out_;
  std::string& log_;
};

TEST(Measure, ChecksEachContenderAndSwapsWhoGoesFirst) {
  tutti_config_t config = TUTTI_CONFIG_INIT;
  config.bootstrap = TUTTI_BOOTSTRAP_SINGLE;
  const Session session(config);
  std::string log;
  FakeContender faulty('t', 5, log), sound('m', 0, log);
  std::vector<float> in(100), out(100);
  const Call call = make_call(sum_series, in.size(), false, 0, 1, bytes_of(in), bytes_of(out));

  Results results;
  results.rows.push_back({sum_series});
  results.rows[0].out_of_place =
      measure(call, {.iterations = 2, .warmup_iterations = 0, .rounds = 3}, faulty, &sound, call);
  EXPECT_EQ(results.wrong(), 5U);
  EXPECT_EQ(results.mpi_wrong(), 0U);
  EXPECT_EQ(log, std::string("tm") + "ttmm" + "mmtt" + "ttmm");
}

TEST(Measure, RewritesTheInputBeforeEachCall) {
  tutti_config_t config = TUTTI_CONFIG_INIT;
  config.bootstrap = TUTTI_BOOTSTRAP_SINGLE;
  const Session session(config);
  std::string log;
  FakeContender copier('t', 0, log);
  std::vector<float> in(100), out(100), last_outputs;
  const Call call = make_call(sum_series, in.size(), false, 0, 1, bytes_of(in), bytes_of(out));
  for (const int calls : {1, 2}) {
    measure(call, {.iterations = calls, .warmup_iterations = 0, .rounds = 1, .rewrite = true}, copier, nullptr, call);
    last_outputs.push_back(out.back());
  }
  EXPECT_NE(last_outputs[0], last_outputs[1]);
}

TEST(Overlap, CountsTheTimeSavedAgainstTheShorterPart) {
  EXPECT_EQ((Measurement{.tutti = {{100}}, .overlap = Overlap{{{80}}, {{120}}}}.hidden_share()), 0.75);
}

TEST(Tune, KeepsTheModelsChoiceUnlessAnotherWinsBeyondNoise) {
  Measurement measurement{.tutti = {{10, 10, 10}}};
  measurement.algorithms = {{"ring", {{9.5, 9.5, 9.5}}}, {"tree", {{5, 11, 5}}}, {"star", {{1}}}};
  EXPECT_FALSE(clear_winner(measurement));
  measurement.algorithms.push_back({"bruck", {{8, 8, 8}}});
  measurement.algorithms.push_back({"pairwise", {{7, 7, 9}}});
  EXPECT_EQ(clear_winner(measurement), plan::Algorithm::pairwise);
}

TEST(Tune, RulesMeetHalfwayAndMergeWhereTheyAgree) {
  using enum plan::Algorithm;
  const Finding findings[] = {{16, ring}, {64, ring}, {256, tree}, {1024, {}}, {4096, tree}};
  std::string text;
  for (const plan::TuningRule& rule : rules_from(plan::Collective::all_reduce, findings)) {
    text += std::to_string(rule.min_bytes) + "-" + std::to_string(rule.max_bytes) + " ";
    text += std::string(plan::name(rule.algorithm)) + ";";
  }
  EXPECT_EQ(text, "8-128 ring;129-512 tree;2049-8192 tree;");
}

// The plot's area runs from x = 64 to 532, and from y = 332 up to 76.
TEST(Plot, PutsPointsWhereItsAxesSay) {
  Plot plot{"a < b",
            "µs",
            true,
            {{"one", "#000", false, {{8, 1}, {32, 10}, {128, 100}, {512, 0}}}, {"none", "#000", true, {}}}};
  const std::string svg = draw(plot);
  EXPECT_NE(svg.find(R"(points="64.0,332.0 298.0,204.0 532.0,76.0 ")"), std::string::npos) << svg;
  EXPECT_NE(svg.find(R"(x="298.0" y="350.0" text-anchor="middle">32 B<)"), std::string::npos) << svg;
  EXPECT_EQ(svg.find("a < b"), std::string::npos);
  EXPECT_EQ(svg.find(">none<"), std::string::npos);
  plot.is_logarithmic = false;
  EXPECT_NE(draw(plot).find("298.0,306.4 532.0,76.0"), std::string::npos);
  plot.curves[0].points = {{3, 0.5}};
  EXPECT_EQ(draw(plot).find("nan"), std::string::npos);
  plot.curves[0].points.clear();
  EXPECT_EQ(draw(plot), "");
}

TEST(Progress, IsShownOnlyOnceARunHasTakenLong) {
  for (const int interval_ms : {1, 1000000}) {
    char text[200] = {};
    std::FILE* file = fmemopen(text, sizeof text, "w");
    ProgressReport report{2, std::chrono::milliseconds(interval_ms), file};
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    report.add({sum_series, 4096});
    std::fclose(file);
    EXPECT_EQ(std::string(text).starts_with("tutti bench: 1 of 2 measured") && std::strstr(text, "all_reduce of 4 KiB"),
              interval_ms == 1)
        << text;
  }
}

}  // namespace
}  // namespace tutti::bench
