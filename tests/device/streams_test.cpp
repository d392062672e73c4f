// The order of calls on GPU streams, graphs, and the end of groups and streams.
#include <thread>

#include "device_trial.h"

namespace tutti::test {
namespace {

ON_EVERY_BACKEND(GpuStreams);

tutti_result_t sum_in_place(GpuRank& gpu, int32_t* value, tutti_group_t group) {
  return tutti_all_reduce(value, value, 1, TUTTI_INT32, TUTTI_SUM, group, gpu.stream);
}

tutti_group_t create_pair() {
  const int ranks[] = {0, 1};
  tutti_group_t group = nullptr;
  EXPECT_OK(tutti_group_create("pair", ranks, 2, &group));
  return group;
}

TEST_P(GpuStreams, ACallReturnsBeforeItsPeerHasMadeIt) {
  run({}, [](GpuRank& gpu) {
    int32_t* value = gpu.upload(std::vector{gpu.rank + 1});
    int done = 1;
    if (gpu.rank == 1) gpu.meet();
    ASSERT_OK(sum_in_place(gpu, value, gpu.world));
    if (gpu.rank == 0) {
      EXPECT_OK(tutti_stream_test(gpu.stream, &done));
      EXPECT_EQ(done, 0);
      gpu.meet();
    }
    EXPECT_EQ(gpu.download(value, 1)[0], 3);
    EXPECT_OK(tutti_stream_test(gpu.stream, &done));
    EXPECT_EQ(done, 1);
  });
}

TEST_P(GpuStreams, HostCallsKeepTheirPlaceAmongGpuCalls) {
  for (const std::string setting : {"TUTTI_GPU_PEERS=1", "TUTTI_GPU_PEERS=0"}) {
    run({.settings = {setting}}, [](GpuRank& gpu) {
      int32_t* on_gpu = gpu.upload(std::vector{1});
      int32_t on_host = 3;
      for (int round = 0; round < 20; ++round) {
        ASSERT_OK(sum_in_place(gpu, on_gpu, gpu.world));
        ASSERT_OK(tutti_all_reduce(&on_host, &on_host, 1, TUTTI_INT32, TUTTI_SUM, gpu.world, nullptr));
      }
      EXPECT_EQ(gpu.download(on_gpu, 1)[0], 1 << 20);
      EXPECT_EQ(on_host, 3 << 20);
    });
  }
}

TEST_P(GpuStreams, AGraphOfEveryKindReplaysOnNewData) {
  for (const std::string setting : {"TUTTI_SHM=1", "TUTTI_SHM=0"}) {
    run({.size = 3, .settings = {setting}}, [](GpuRank& gpu) {
      std::vector<DeviceTrial> trials;
      for (const Kind kind : all_kinds()) {
        trials.emplace_back(gpu, Exercise{.kind = kind, .count = 1031, .root = 1, .premultiplied = reduces(kind)});
      }
      void* graph = gpu.capture([&] {
        for (const DeviceTrial& trial : trials) EXPECT_OK(trial.enqueue());
      });
      for (uint64_t replay = 0; replay < 3; ++replay) {
        for (DeviceTrial& trial : trials) trial.fill(replay);
        gpu.driver.launch_graph(graph, gpu.native);
        ASSERT_OK(tutti_stream_wait(gpu.stream));
        for (const DeviceTrial& trial : trials) EXPECT_EQ(trial.compare_with_reference(), "");
      }
    });
  }
}

// One rank replays where the other calls, and the reverse, with nothing waited for in between.
TEST_P(GpuStreams, AReplayTakesItsSequenceNumberWhenItRuns) {
  for (const std::string setting : {"TUTTI_GPU_PEERS=1", "TUTTI_GPU_PEERS=0"}) {
    run({.settings = {setting}}, [](GpuRank& gpu) {
      int32_t* value = gpu.upload(std::vector{1});
      int32_t* theirs = gpu.upload(std::vector{0});
      const auto calls = [&] {
        const tutti_transfer_t swap[] = {{TUTTI_SEND, value, 1, TUTTI_INT32, 1 - gpu.rank},
                                         {TUTTI_RECV, theirs, 1, TUTTI_INT32, 1 - gpu.rank}};
        EXPECT_OK(sum_in_place(gpu, value, gpu.world));
        EXPECT_OK(tutti_batch(swap, 2, gpu.world, gpu.stream));
      };
      void* graph = gpu.capture(calls);
      for (int round = 0; round < 20; ++round) {
        round / 2 % 2 == gpu.rank ? gpu.driver.launch_graph(graph, gpu.native) : calls();
      }
      ASSERT_OK(tutti_stream_wait(gpu.stream));
      EXPECT_EQ(gpu.download(theirs, 1)[0], 1 << 20);
    });
  }
}

TEST_P(GpuStreams, AGraphReplaysOnAnotherStreamBesideNewCalls) {
  run({.size = 1}, [](GpuRank& gpu) {
    constexpr size_t count = 20011;
    const auto pass_on = [&](int32_t* values) {
      const tutti_transfer_t batch[] = {{TUTTI_SEND, values, count, TUTTI_INT32, 0},
                                        {TUTTI_RECV, values + 1, count, TUTTI_INT32, 0}};
      return tutti_batch(batch, 2, gpu.world, gpu.stream);
    };
    // Each call moves the values on by one place.
    std::vector expected(count + 1, 0);
    expected[0] = 1;
    int32_t* replayed = gpu.upload(expected);
    int32_t* called = gpu.upload(expected);
    std::fill_n(expected.begin(), 151, 1);
    void* graph = gpu.capture([&] { EXPECT_OK(pass_on(replayed)); });
    for (int round = 0; round < 150; ++round) {
      gpu.driver.launch_graph(graph, gpu.other_native);
      ASSERT_OK(pass_on(called));
    }
    uint8_t unused = 0;
    gpu.driver.download(gpu.other_native, &unused, gpu.allocate(1), 1);
    EXPECT_TRUE(gpu.download(replayed, count + 1) == expected);
    EXPECT_TRUE(gpu.download(called, count + 1) == expected);
  });
}

TEST_P(GpuStreams, AReplayOnADestroyedGroupIsAnError) {
  for (const std::string setting : {"TUTTI_GPU_PEERS=1", "TUTTI_GPU_PEERS=0"}) {
    run({.settings = {setting}}, [](GpuRank& gpu) {
      tutti_group_t pair = create_pair();
      void* graph = gpu.capture([&] { EXPECT_OK(tutti_barrier(pair, gpu.stream)); });
      ASSERT_OK(tutti_group_destroy(pair));
      if (gpu.rank == 1) return gpu.destroy_graphs();
      gpu.driver.launch_graph(graph, gpu.native);
      EXPECT_ERROR(tutti_stream_wait(gpu.stream), TUTTI_ERROR_STALE_HANDLE, "graph", "destroyed");
      // The graph also outlives its wrapper and its context.
      ASSERT_OK(tutti_stream_destroy(std::exchange(gpu.stream, nullptr)));
      ASSERT_OK(tutti_finalize());
      int32_t* value = gpu.upload(std::vector{7});
      gpu.driver.launch_graph(graph, gpu.native);
      EXPECT_EQ(gpu.download(value, 1)[0], 7);
    });
  }
}

TEST(EmulatedGpu, AFailedReplayIsReportedAfterItsGraphHasGone) {
  run_on("emulated", {}, [](GpuRank& gpu) {
    tutti_group_t pair = create_pair();
    void* graph = gpu.capture([&] { EXPECT_OK(tutti_barrier(pair, gpu.stream)); });
    ASSERT_OK(tutti_group_destroy(pair));
    if (gpu.rank == 1) return;
    gpu.driver.launch_graph(graph, gpu.native);
    gpu.destroy_graphs();
    gpu.download(gpu.allocate(1), 1);
    std::this_thread::sleep_for(20ms);
    EXPECT_ERROR(tutti_stream_wait(gpu.stream), TUTTI_ERROR_STALE_HANDLE, "graph");
  });
}

// Rank 0's first kernel starts late, so its later calls would overtake it.
TEST(EmulatedGpu, CallsKeepTheirOrderAcrossStreamsBesideAGraph) {
  for (const std::string setting : {"TUTTI_GPU_PEERS=1", "TUTTI_GPU_PEERS=0"}) {
    run_on("emulated", {.settings = {setting}}, [&](GpuRank& gpu) {
      int32_t* values = gpu.upload(std::vector{1, 10});
      int32_t on_host = 100;
      gpu.capture([&] { EXPECT_OK(tutti_barrier(gpu.world, gpu.stream)); });
      if (gpu.rank == 0) gpu.driver.set_condition(gpu.native, Condition::stalled);
      ASSERT_OK(sum_in_place(gpu, values, gpu.world));
      ASSERT_OK(tutti_stream_set_native(gpu.stream, gpu.other_native));
      ASSERT_OK(sum_in_place(gpu, values + 1, gpu.world));
      const std::jthread restarts([&] {
        std::this_thread::sleep_for(30ms);
        gpu.driver.set_condition(gpu.native, Condition::healthy);
      });
      ASSERT_OK(tutti_all_reduce(&on_host, &on_host, 1, TUTTI_INT32, TUTTI_SUM, gpu.world, nullptr));
      ASSERT_OK(tutti_stream_wait(gpu.stream));
      EXPECT_EQ(gpu.download(values, 2), (std::vector{2, 20}));
      EXPECT_EQ(on_host, 200);
    });
  }
}

TEST(EmulatedGpu, AGroupOfOneKeepsItsOrderAcrossStreams) {
  run_on("emulated", {.size = 1}, [&](GpuRank& gpu) {
    int32_t* values = gpu.upload(std::vector{7, 0, 0});
    gpu.driver.set_condition(gpu.native, Condition::stalled);
    ASSERT_OK(tutti_broadcast(values, values + 1, 1, TUTTI_INT32, 0, gpu.world, gpu.stream));
    ASSERT_OK(tutti_stream_set_native(gpu.stream, gpu.other_native));
    ASSERT_OK(tutti_broadcast(values + 1, values + 2, 1, TUTTI_INT32, 0, gpu.world, gpu.stream));
    std::this_thread::sleep_for(30ms);
    gpu.driver.set_condition(gpu.native, Condition::healthy);
    ASSERT_OK(tutti_stream_wait(gpu.stream));
    EXPECT_EQ(gpu.download(values, 3), (std::vector{7, 7, 7}));
  });
}

TEST_P(GpuStreams, AStreamCanBeWrappedButNotWaitedForDuringACapture) {
  run({.size = 1}, [](GpuRank& gpu) {
    tutti_stream_t second = nullptr;
    int32_t* values = gpu.upload(std::vector{4, 0});
    void* graph = gpu.capture([&] {
      EXPECT_OK(tutti_stream_wrap(GetParam().c_str(), gpu.native, &second));
      EXPECT_OK(tutti_broadcast(values, values + 1, 1, TUTTI_INT32, 0, gpu.world, second));
      EXPECT_ERROR(tutti_stream_wait(second), TUTTI_ERROR_ARGUMENT, "End the capture");
    });
    gpu.driver.launch_graph(graph, gpu.native);
    EXPECT_EQ(gpu.download(values + 1, 1)[0], 4);
    EXPECT_OK(tutti_stream_destroy(second));
  });
}

TEST_P(GpuStreams, TheDefaultStreamCanBeWrapped) {
  run({.size = 1}, [](GpuRank& gpu) {
    int32_t* values = gpu.upload(std::vector{4, 0});
    ASSERT_OK(tutti_stream_set_native(gpu.stream, nullptr));
    const tutti_transfer_t copy[] = {{TUTTI_SEND, values, 1, TUTTI_INT32, 0},
                                     {TUTTI_RECV, values + 1, 1, TUTTI_INT32, 0}};
    ASSERT_OK(tutti_batch(copy, 2, gpu.world, gpu.stream));
    ASSERT_OK(tutti_stream_wait(gpu.stream));
    EXPECT_EQ(gpu.download(values + 1, 1)[0], 4);
  });
}

// The host blocks in a launch while the kernels before it need the proxy.
TEST(EmulatedGpu, MoreCallsThanTheLaunchQueueHoldsComplete) {
  run_emulated({.hosts = {0, 1}}, {}, [](GpuRank& gpu) {
    int32_t* value = gpu.upload(std::vector{gpu.rank});
    if (gpu.rank == 1) std::this_thread::sleep_for(100ms);
    for (int call = 0; call < 1200; ++call)
      ASSERT_OK(tutti_all_reduce(value, value, 1, TUTTI_INT32, TUTTI_MAX, gpu.world, gpu.stream));
    EXPECT_EQ(gpu.download(value, 1)[0], 1);
  });
}

TEST_P(GpuStreams, DestroyingAGroupCompletesItsCalls) {
  run({}, [](GpuRank& gpu) {
    tutti_group_t pair = create_pair();
    int32_t* value = gpu.upload(std::vector{1});
    for (int round = 0; round < 20; ++round) ASSERT_OK(sum_in_place(gpu, value, pair));
    ASSERT_OK(tutti_group_destroy(pair));
    EXPECT_EQ(gpu.download(value, 1)[0], 1 << 20);
  });
}

TEST_P(GpuStreams, DestroyingAStreamCompletesItsCalls) {
  run({}, [](GpuRank& gpu) {
    int32_t* value = gpu.upload(std::vector{1});
    for (int round = 0; round < 20; ++round) ASSERT_OK(sum_in_place(gpu, value, gpu.world));
    gpu.meet();
    ASSERT_OK(tutti_stream_destroy(std::exchange(gpu.stream, nullptr)));
    EXPECT_EQ(gpu.download(value, 1)[0], 1 << 20);
  });
}

TEST_P(GpuStreams, FinalizeCompletesCallsAndIgnoresGraphs) {
  run({}, [](GpuRank& gpu) {
    int32_t* value = gpu.upload(std::vector{1});
    gpu.capture([&] { EXPECT_OK(sum_in_place(gpu, value, gpu.world)); });
    for (int round = 0; round < 20; ++round) ASSERT_OK(sum_in_place(gpu, value, gpu.world));
    ASSERT_OK(tutti_finalize());
    EXPECT_EQ(gpu.download(value, 1)[0], 1 << 20);
  });
}

}  // namespace
}  // namespace tutti::test
