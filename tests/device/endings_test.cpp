// What becomes of GPU calls when their group or their rank ends.
#include <thread>

#include "device_trial.h"

namespace tutti::test {
namespace {

tutti_group_t copy_of_world(const Rank& own) {
  tutti_group_t group = nullptr;
  EXPECT_OK(tutti_group_split(own.world, 0, 0, &group));
  return group;
}

// Rank 1 comes last, and so finds whatever rank 0's replay has sent.
TEST(EmulatedGpu, AReplayAfterItsGroupsEndFailsThoughItWouldNotHaveToWait) {
  for (const Job& job : {Job{}, Job{.settings = {"TUTTI_ALGO=ring"}}}) {
    run_emulated(job, {0, 1}, [](GpuRank& gpu) {
      tutti_group_t group = copy_of_world(gpu);
      ASSERT_OK(tutti_group_prepare(group, gpu.stream));
      float* data = gpu.upload(std::vector{1.0F});
      void* graph =
          gpu.capture([&] { ASSERT_OK(tutti_all_reduce(data, data, 1, TUTTI_FLOAT32, TUTTI_SUM, group, gpu.stream)); });
      ASSERT_OK(tutti_group_destroy(group));
      if (gpu.rank == 1) gpu.meet();
      gpu.driver.launch_graph(graph, gpu.native);
      EXPECT_ERROR(tutti_stream_wait(gpu.stream), TUTTI_ERROR_STALE_HANDLE, "destroyed");
      if (gpu.rank == 0) gpu.meet();
    });
  }
}

TEST(EmulatedGpu, AWrapperDoesNotReportAGroupAgainForAnotherStreamsCall) {
  run_emulated({}, {0, 1}, [](GpuRank& gpu) {
    tutti_group_t group = copy_of_world(gpu);
    gpu.meet();
    if (gpu.rank == 0) {
      tutti_stream_t other = nullptr;
      ASSERT_OK(tutti_stream_wrap("emulated", gpu.other_native, &other));
      gpu.driver.set_condition(gpu.other_native, Condition::stalled);
      for (tutti_stream_t stream : {gpu.stream, other})
        ASSERT_OK(tutti_recv(gpu.allocate(8), 8, TUTTI_UINT8, 1, group, stream));
      ASSERT_OK(tutti_group_abort(group, "enough"));
      EXPECT_ERROR(tutti_stream_wait(gpu.stream), TUTTI_ERROR_ABORTED, "enough");
      gpu.driver.set_condition(gpu.other_native, Condition::healthy);
      EXPECT_ERROR(tutti_stream_wait(other), TUTTI_ERROR_ABORTED, "enough");
      EXPECT_OK(tutti_stream_destroy(other));
    }
    EXPECT_OK(tutti_group_destroy(group));
    expect_right(gpu, {{.count = 3}});
  });
}

TEST(EmulatedGpu, AWrapperWhoseCallsHaveSucceededDoesNotReportTheirGroup) {
  run_emulated({}, {0, 1}, [](GpuRank& gpu) {
    tutti_group_t group = copy_of_world(gpu);
    ASSERT_OK(tutti_barrier(group, gpu.stream));
    ASSERT_OK(tutti_stream_wait(gpu.stream));
    gpu.meet();
    if (gpu.rank == 0) {
      tutti_stream_t other = nullptr;
      ASSERT_OK(tutti_stream_wrap("emulated", gpu.other_native, &other));
      ASSERT_OK(tutti_recv(gpu.allocate(8), 8, TUTTI_UINT8, 1, group, other));
      ASSERT_OK(tutti_group_abort(group, "enough"));
      EXPECT_ERROR(tutti_stream_wait(other), TUTTI_ERROR_ABORTED, "enough");
      EXPECT_OK(tutti_stream_destroy(other));
    }
    EXPECT_OK(tutti_stream_wait(gpu.stream));
  });
}

// Both ranks make their calls, and finalize without asking Tutti how those went.
void expect_mismatch_from_finalize(const std::function<void(const Rank&, float*, tutti_stream_t, void* native)>& call) {
  run({.settings = {"TUTTI_ALGO=ring"}}, [&](const Rank& own) {
    const TestDriver& driver = *find_driver("emulated");
    void* native = driver.create_stream();
    auto* data = static_cast<float*>(driver.allocate(1024));
    tutti_stream_t stream = nullptr;
    ASSERT_OK(tutti_stream_wrap("emulated", native, &stream));
    ASSERT_OK(tutti_group_prepare(own.world, stream));
    call(own, data, stream, native);
    EXPECT_EQ(tutti_finalize(), TUTTI_ERROR_MISMATCH);
    own.meet();
    tutti_stream_destroy(stream);
    driver.destroy_stream(native);
    driver.release(data);
  });
}

TEST(EmulatedGpu, FinalizeReportsAQueuedCallThatDiffers) {
  expect_mismatch_from_finalize([](const Rank& own, float* data, tutti_stream_t stream, void*) {
    // Any pause must do. This one makes it likely that rank 0 finalizes while its call waits.
    if (own.rank == 1) std::this_thread::sleep_for(100ms);
    EXPECT_OK(tutti_all_reduce(data, data, own.rank == 0 ? 100 : 101, TUTTI_FLOAT32, TUTTI_SUM, own.world, stream));
  });
}

TEST(EmulatedGpu, FinalizeReportsALastCallInWhichAllOnlySent) {
  expect_mismatch_from_finalize([](const Rank& own, float* data, tutti_stream_t stream, void* native) {
    EXPECT_OK(tutti_broadcast(data, data, 100, TUTTI_FLOAT32, own.rank, own.world, stream));
    // Finalizing waits only briefly for a rank whose kernel has yet to run.
    float first = 0;
    find_driver("emulated")->download(native, &first, data, sizeof first);
    own.meet();
  });
}

TEST(EmulatedGpu, AnInterruptEndsTheWaitOfADestroyForItsKernels) {
  run_emulated({.settings = {"TUTTI_TIMEOUT=10"}}, {0, 1}, [](GpuRank& gpu) {
    tutti_group_t group = copy_of_world(gpu);
    gpu.meet();
    if (gpu.rank == 0) {
      ASSERT_OK(tutti_recv(gpu.allocate(8), 8, TUTTI_UINT8, 1, group, gpu.stream));
      tutti_set_interrupt_check([] { return 1; });
      tutti_group_destroy(group);
      tutti_set_interrupt_check(nullptr);
      EXPECT_EQ(tutti_stream_wait(gpu.stream), TUTTI_ERROR_ABORTED);
    }
    gpu.meet();
  });
}

}  // namespace
}  // namespace tutti::test
