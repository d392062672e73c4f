// What the status of a job makes of calls on GPUs.
#include <thread>

#include "api/boundary.h"
#include "device/gpu_job.h"
#include "engine/gpu/counting.h"
#include "health/meter.h"
#include "health/slowness.h"

namespace tutti::test {
namespace {

TEST(GpuSums, AreExactAndRanksKeepTheSameSamplesHoweverSeldomTheHostLooks) {
  using namespace kernels::gpu;
  const auto keys_with_a_look_every = [](uint64_t interval) {
    const auto status = std::make_unique<StatusPage>();
    OwnSums own{};
    CallCounters counters;
    SumsReader reader(*status, counters);
    constexpr uint64_t calls = 120'000;
    for (uint64_t number = 1; number <= calls; ++number) {
      status->begun_calls = number;
      count_call(own, status->sums, {static_cast<uint32_t>(CallKind::scan), 1, 8}, 5'000);
      count_call(own, status->sums, {batch_kind, 2, 24}, 1'000);
      if (number % interval != 0) continue;
      reader.copy_sums();
      reader.offer_samples();
    }
    EXPECT_EQ(counters.of(CallKind::scan).calls(), calls);
    EXPECT_EQ(counters.of(CallKind::scan).time(Clock::now()), 600ms);
    EXPECT_EQ(counters.of(CallKind::transfer).calls(), 2 * calls);
    EXPECT_EQ(counters.of(CallKind::transfer).bytes(), 24 * calls);
    std::vector<uint32_t> keys;
    for (const CallSamples::Sample& sample : counters.samples.since({})) {
      EXPECT_FLOAT_EQ(sample.seconds, 5e-6F);
      keys.push_back(sample.key);
    }
    return keys;
  };
  const std::vector<uint32_t> of_all_calls = keys_with_a_look_every(1);
  EXPECT_EQ(of_all_calls.size(), CallSamples::capacity);
  EXPECT_EQ(keys_with_a_look_every(3'000), of_all_calls);
}

TEST(GpuStatus, NamesTheRankThatComesLateToReplays) {
  constexpr int late_rank = 1;
  std::vector<Summary> summaries(3);
  std::vector<LateRanks> findings;
  // A busy machine may make another rank late for a while.
  const auto is_found = [&] {
    return findings.size() == 1 && findings[0].ranks == std::vector{late_rank} && findings[0].came_last > 0.7;
  };
  run_emulated({.size = 3}, {}, [&](GpuRank& gpu) {
    float* data = gpu.upload(std::vector<float>(4));
    void* graph = gpu.capture(
        [&] { EXPECT_OK(tutti_all_reduce(data, data, 4, TUTTI_FLOAT32, TUTTI_SUM, gpu.world, gpu.stream)); });
    const Services& services = pin_group(gpu.world)->communicator().services();
    for (int round = 0; round < 100 && !is_found(); ++round) {
      for (int step = 0; step < 5; ++step) {
        if (gpu.rank == late_rank) std::this_thread::sleep_for(60ms);
        gpu.driver.launch_graph(graph, gpu.native);
        gpu.download(data, 1);
      }
      summaries[static_cast<size_t>(gpu.rank)] = services.meter.summarize(services.health.report({}), 1s);
      gpu.meet();
      if (gpu.rank == 0) {
        JobStatus status{.size = gpu.size};
        for (const Summary& summary : summaries) status.summary.merge(summary);
        findings = find_late_ranks(status);
      }
      gpu.meet();
    }
  });
  ASSERT_TRUE(is_found());
  EXPECT_EQ(findings[0].group, "world (GPU)");
  EXPECT_THAT(findings[0].sentence, testing::HasSubstr("came last to"));
}

}  // namespace
}  // namespace tutti::test
