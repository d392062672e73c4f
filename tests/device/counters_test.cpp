// tutti_group_counters, with calls on GPU streams.
#include "runtime/counters.h"

#include "gpu_job.h"

namespace tutti::test {
namespace {

ON_EVERY_BACKEND(GpuCounters);

// Fused where it can be, and planned through the proxy.
const Job jobs_of_both_paths[] = {{.size = 3, .settings = {"TUTTI_GPU_BLOCKS=2"}},
                                  {.size = 3, .settings = {"TUTTI_GPU_BLOCKS=2"}, .hosts = {0, 0, 1}}};

int32_t* zeros_on(GpuRank& gpu) { return gpu.upload(std::vector<int32_t>(counted_elements)); }

TEST_P(GpuCounters, HaveEveryKindOfCallAndEachReplay) {
  for (const Job& job : jobs_of_both_paths) {
    run(job, [](GpuRank& gpu) {
      int32_t *in = zeros_on(gpu), *out = zeros_on(gpu);
      const auto make_calls = [&] { make_every_kind_of_call(in, out, gpu.rank, gpu.world, gpu.stream); };
      const auto start = std::chrono::steady_clock::now();
      make_calls();
      ASSERT_OK(tutti_stream_wait(gpu.stream));
      void* graph = gpu.capture(make_calls);
      expect_every_kind_counted(gpu.world, gpu.rank, " on a GPU", 1, seconds_since(start));
      for (int replay = 0; replay < 2; ++replay) gpu.driver.launch_graph(graph, gpu.native);
      gpu.download(out, 1);
      expect_every_kind_counted(gpu.world, gpu.rank, " on a GPU", 3, seconds_since(start));
    });
  }
}

TEST_P(GpuCounters, MissNoBatchOfStreamsThatRunSideBySide) {
  run({}, [](GpuRank& gpu) {
    int32_t* data = zeros_on(gpu);
    tutti_stream_t other = nullptr;
    ASSERT_OK(tutti_stream_wrap(gpu.backend().c_str(), gpu.other_native, &other));
    gpu.meet();
    for (size_t count = 1; count <= 100; ++count) {
      EXPECT_OK(tutti_send(data, count, TUTTI_INT32, 1 - gpu.rank, gpu.world, gpu.stream));
      EXPECT_OK(tutti_recv(data + 100, count, TUTTI_INT32, 1 - gpu.rank, gpu.world, other));
    }
    EXPECT_OK(tutti_stream_wait(gpu.stream));
    EXPECT_OK(tutti_stream_destroy(other));
    CounterValues counters = counters_of(gpu.world);
    EXPECT_EQ(counters["calls send/recv on a GPU"], 200);
    EXPECT_EQ(counters["call_bytes send/recv on a GPU"], 2 * 4 * 5050);
  });
}

TEST_P(GpuCounters, ChargeAWaitToThePeerThatIsLate) {
  for (const Job& job : jobs_of_both_paths) {
    tutti_group_t waiters_group = nullptr;
    run(job, [&](GpuRank& gpu) {
      int32_t* data = zeros_on(gpu);
      expect_wait_charged(gpu, waiters_group, gpu.stream, "send/recv on a GPU", [&](tutti_group_t group) {
        if (gpu.rank == 1) return;
        EXPECT_OK(gpu.rank == 0 ? tutti_recv(data, 1, TUTTI_INT32, 0, group, gpu.stream)
                                : tutti_send(data, 1, TUTTI_INT32, 1, group, gpu.stream));
      });
      expect_wait_charged(gpu, waiters_group, gpu.stream, "all_to_all on a GPU", [&](tutti_group_t group) {
        EXPECT_OK(tutti_all_to_all(data, data + 3, 1, TUTTI_INT32, group, gpu.stream));
      });
    });
  }
}

TEST_P(GpuCounters, HaveTheCallsOfAGroupOfOne) {
  run({.size = 1}, [](GpuRank& gpu) {
    int32_t* data = zeros_on(gpu);
    for (const size_t offset : {0, 100})
      EXPECT_OK(tutti_all_gather(data, data + offset, 7, TUTTI_INT32, gpu.world, gpu.stream));
    EXPECT_OK(tutti_stream_wait(gpu.stream));
    CounterValues counters = counters_of(gpu.world);
    EXPECT_EQ(counters["calls all_gather on a GPU"], 2);
    EXPECT_EQ(counters["call_bytes all_gather on a GPU"], 56);
  });
}

}  // namespace
}  // namespace tutti::test
