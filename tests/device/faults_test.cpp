// Bad arguments, failed groups and failed GPUs. A wait that returns also shows that no kernel was left spinning.
#include <thread>

#include "device_trial.h"
#include "health/trace_events.h"

namespace tutti::test {
namespace {

ON_EVERY_BACKEND(GpuFaults);

// Fused, and through the proxy.
const std::string paths[] = {"TUTTI_GPU_PEERS=1", "TUTTI_GPU_PEERS=0"};

void run_on_both_paths(const std::string& backend, const Job& job, const std::function<void(GpuRank&)>& body) {
  for (const std::string& path : paths) {
    SCOPED_TRACE(path);
    Job with_path = job;
    with_path.settings.push_back(path);
    run_on(backend, with_path, body);
  }
}

tutti_result_t sum(GpuRank& gpu, void* buffer, size_t count, tutti_type_t type = TUTTI_INT32) {
  return tutti_all_reduce(buffer, buffer, count, type, TUTTI_SUM, gpu.world, gpu.stream);
}

// A call on a group that is already known to have failed is refused at once.
tutti_result_t outcome_of(tutti_result_t queued, GpuRank& gpu) {
  return queued == TUTTI_SUCCESS ? tutti_stream_wait(gpu.stream) : queued;
}

TEST_P(GpuFaults, BadArgumentsAreRefusedAndLeaveTheGroupUsable) {
  run({}, [](GpuRank& gpu) {
    uint8_t* buffer = gpu.allocate(256);
    std::vector<int32_t> on_host(4);
    EXPECT_ERROR(sum(gpu, buffer, 1, TUTTI_LONG_DOUBLE), TUTTI_ERROR_ARGUMENT, "all_reduce", "long double");
    EXPECT_ERROR(sum(gpu, buffer + 2, 4), TUTTI_ERROR_ARGUMENT, "misaligned");
    EXPECT_ERROR(tutti_all_reduce(on_host.data(), buffer, 4, TUTTI_INT32, TUTTI_SUM, gpu.world, nullptr),
                 TUTTI_ERROR_ARGUMENT, "host cannot read the output", "tutti_stream_wrap");
    // A refused transfer aborts its group, so each gets one.
    const auto alone = [&] {
      tutti_group_t group = nullptr;
      EXPECT_OK(tutti_group_split(gpu.world, gpu.rank, 0, &group));
      return group;
    };
    EXPECT_ERROR(tutti_send(buffer, 4, TUTTI_INT32, 0, alone(), nullptr), TUTTI_ERROR_ARGUMENT,
                 "host cannot read the input");
    // Some real GPUs reach all host memory.
    if (GetParam() == "emulated") {
      EXPECT_ERROR(sum(gpu, on_host.data(), 4), TUTTI_ERROR_ARGUMENT, "cannot reach the input");
      EXPECT_ERROR(sum(gpu, buffer, size_t{1} << 40), TUTTI_ERROR_ARGUMENT, "Check the count");
      const tutti_transfer_t copy[] = {{TUTTI_SEND, buffer, 4, TUTTI_INT32, 0},
                                       {TUTTI_RECV, on_host.data(), 4, TUTTI_INT32, 0}};
      EXPECT_ERROR(tutti_batch(copy, 2, alone(), gpu.stream), TUTTI_ERROR_ARGUMENT, "cannot reach the output");
    }
    const DeviceTrial trial(gpu, {.count = 5});
    ASSERT_OK(trial.enqueue());
    EXPECT_EQ(trial.compare_with_reference(), "");
  });
}

TEST_P(GpuFaults, ARefusedCallCountsInTheGroupsOrder) {
  run_on_both_paths(GetParam(), {}, [](GpuRank& gpu) {
    uint8_t* buffer = gpu.allocate(256);
    if (gpu.rank == 0) {
      EXPECT_ERROR(sum(gpu, buffer + 2, 4), TUTTI_ERROR_ARGUMENT, "misaligned");
    }
    EXPECT_ERROR(outcome_of(sum(gpu, buffer, 4), gpu), TUTTI_ERROR_MISMATCH, "#1", "refused");
  });
}

TEST_P(GpuFaults, DifferentCountsFailEveryRank) {
  for (const Transport& transport : transports()) {
    SCOPED_TRACE(transport.name);
    run(transport.job(3), [](GpuRank& gpu) {
      const size_t count = gpu.rank == 1 ? 409598 : 409600;
      EXPECT_ERROR(outcome_of(sum(gpu, gpu.allocate(4 * count), count), gpu), TUTTI_ERROR_MISMATCH, "409598", "409600");
      EXPECT_ERROR(tutti_group_status(gpu.world), TUTTI_ERROR_MISMATCH, "same count");
    });
  }
}

// The counts lie on either side of a change of protocol, and of the number of blocks.
TEST_P(GpuFaults, FusedCallsThatDifferEndAndAreNamed) {
  for (const size_t other_count : {0, 2, 1000, 300000}) {
    run({}, [&](GpuRank& gpu) {
      const size_t count = gpu.rank == 0 ? 1 : other_count;
      EXPECT_ERROR(outcome_of(sum(gpu, gpu.allocate(4 * count), count), gpu), TUTTI_ERROR_MISMATCH, "all_reduce #1",
                   "world (GPU)", " " + std::to_string(other_count));
    });
  }
  run({}, [](GpuRank& gpu) {
    const size_t counts[] = {0, 0};
    const tutti_result_t queued =
        gpu.rank == 0 ? tutti_barrier(gpu.world, gpu.stream)
                      : tutti_all_gather_v(nullptr, nullptr, counts, nullptr, TUTTI_INT32, gpu.world, gpu.stream);
    EXPECT_ERROR(outcome_of(queued, gpu), TUTTI_ERROR_MISMATCH, "barrier", "all_gather_v");
  });
}

TEST_P(GpuFaults, HostAndGpuBuffersDoNotMixInACall) {
  run_on_both_paths(GetParam(), {}, [](GpuRank& gpu) {
    const tutti_result_t queued = tutti_barrier(gpu.world, gpu.rank == 0 ? gpu.stream : nullptr);
    EXPECT_ERROR(outcome_of(queued, gpu), TUTTI_ERROR_MISMATCH, "used a GPU stream", "used host buffers");
  });
}

TEST_P(GpuFaults, AKernelThatWaitsShowsInTheTimeline) {
  const TemporaryFile trace;
  run({.settings = {"TUTTI_TRACE_FILE=" + trace.path()}}, [&](GpuRank& gpu) {
    ASSERT_OK(outcome_of(tutti_barrier(gpu.world, gpu.stream), gpu));
    if (gpu.rank == 1) await_text(trace.path(), R"-("name":"in all_reduce (GPU)","ph":"b","pid":0)-");
    EXPECT_OK(outcome_of(sum(gpu, gpu.allocate(256), 4), gpu));
  });
  EXPECT_THAT(trace.read(), testing::HasSubstr(R"-("went on"},"name":"in all_reduce (GPU)","ph":"e","pid":0)-"));
}

TEST_P(GpuFaults, AnAbortEndsWaitingKernelsAndSparesOtherGroups) {
  run_on_both_paths(GetParam(), {}, [](GpuRank& gpu) {
    tutti_group_t spared = nullptr;
    ASSERT_OK(tutti_group_split(gpu.world, 0, 0, &spared));
    int32_t* value = gpu.upload(std::vector{1});
    uint8_t* large = gpu.allocate(4 << 20);
    void* graph = gpu.capture([&] { EXPECT_OK(sum(gpu, large, 1 << 20)); });
    for (int call = 0; gpu.rank == 0 && call < 3; ++call) {
      EXPECT_OK(sum(gpu, large, 1 << 20));
      gpu.driver.launch_graph(graph, gpu.native);
    }
    gpu.meet();
    if (gpu.rank == 1) {
      EXPECT_OK(tutti_group_abort(gpu.world, "enough"));
    } else {
      EXPECT_ERROR(tutti_stream_wait(gpu.stream), TUTTI_ERROR_ABORTED, "enough");
    }
    EXPECT_ERROR(tutti_group_status(gpu.world), TUTTI_ERROR_ABORTED, "enough");
    ASSERT_OK(tutti_all_reduce(value, value, 1, TUTTI_INT32, TUTTI_SUM, spared, gpu.stream));
    EXPECT_EQ(gpu.download(value, 1)[0], 2);
  });
}

TEST_P(GpuFaults, APeerThatHasLeftIsNamed) {
  run_on_both_paths(GetParam(), {}, [](GpuRank& gpu) {
    if (gpu.rank == 1) {
      EXPECT_OK(tutti_finalize());
      return;
    }
    EXPECT_NE(outcome_of(sum(gpu, gpu.allocate(4), 1), gpu), TUTTI_SUCCESS);
    EXPECT_THAT(tutti_last_error(), testing::HasSubstr("rank 1"));
  });
}

TEST_P(GpuFaults, AMissingPeerTimesOut) {
  run_on_both_paths(GetParam(), {}, [](GpuRank& gpu) {
    if (gpu.rank == 1) return;
    ASSERT_OK(tutti_group_set_timeout(gpu.world, 1));
    EXPECT_ERROR(outcome_of(sum(gpu, gpu.allocate(4), 1), gpu), TUTTI_ERROR_TIMEOUT, "rank 1");
  });
}

TEST(EmulatedGpu, ARefusedLaunchFailsEveryRank) {
  run_on_both_paths("emulated", {}, [](GpuRank& gpu) {
    if (gpu.rank == 0) gpu.driver.set_condition(gpu.native, Condition::refuses_launches);
    EXPECT_ERROR(outcome_of(tutti_barrier(gpu.world, gpu.stream), gpu), TUTTI_ERROR_DEVICE, "launch", "injected");
  });
}

TEST(EmulatedGpu, AFaultFailsEveryRank) {
  run_on_both_paths("emulated", {}, [](GpuRank& gpu) {
    if (gpu.rank == 0) gpu.driver.set_condition(gpu.native, Condition::faulted);
    EXPECT_ERROR(outcome_of(tutti_barrier(gpu.world, gpu.stream), gpu), TUTTI_ERROR_DEVICE, "GPU");
    if (gpu.rank == 0) {
      EXPECT_ERROR(tutti_stream_destroy(std::exchange(gpu.stream, nullptr)), TUTTI_ERROR_DEVICE, "injected");
    }
  });
}

TEST(EmulatedGpu, AKernelThatNeverStartsTimesOutAndDoesNothingLater) {
  run_on_both_paths("emulated", {}, [](GpuRank& gpu) {
    int32_t* in = gpu.upload(std::vector{5});
    int32_t* out = gpu.upload(std::vector{0});
    if (gpu.rank == 1) return;
    ASSERT_OK(tutti_group_set_timeout(gpu.world, 1));
    gpu.driver.set_condition(gpu.native, Condition::stalled);
    EXPECT_OK(tutti_all_reduce(in, out, 1, TUTTI_INT32, TUTTI_SUM, gpu.world, gpu.stream));
    EXPECT_OK(tutti_finalize());
    gpu.driver.set_condition(gpu.native, Condition::healthy);
    EXPECT_ERROR(tutti_stream_wait(gpu.stream), TUTTI_ERROR_TIMEOUT, "did not reach a call");
    EXPECT_EQ(gpu.download(out, 1)[0], 0);
  });
}

// Each call passes on what the one before has left, and the first is held up on its stream.
TEST(EmulatedGpu, CollectivesKeepTheOrderOfTheirLaunchesOnAnyStreams) {
  for (const int replayed : {0, 1, 2}) {
    run_on_both_paths("emulated", {}, [&](GpuRank& gpu) {
      int32_t* values = gpu.upload(std::vector{5, 0, 0});
      const auto pass_on = [&](int from) {
        EXPECT_OK(tutti_broadcast(values + from, values + from + 1, 1, TUTTI_INT32, 0, gpu.world, gpu.stream));
      };
      void* graphs[] = {gpu.capture([&] { pass_on(0); }), gpu.capture([&] { pass_on(1); })};
      gpu.driver.set_condition(gpu.native, Condition::stalled);
      replayed == 1 ? pass_on(0) : gpu.driver.launch_graph(graphs[0], gpu.native);
      ASSERT_OK(tutti_stream_set_native(gpu.stream, gpu.other_native));
      replayed == 0 ? pass_on(1) : gpu.driver.launch_graph(graphs[1], gpu.other_native);
      std::this_thread::sleep_for(30ms);
      gpu.driver.set_condition(gpu.native, Condition::healthy);
      int32_t last = 0;
      gpu.driver.download(gpu.other_native, &last, values + 2, sizeof last);
      EXPECT_EQ(last, 5);
    });
  }
}

TEST(EmulatedGpu, ReplaysAtTheSameTimeAreAnErrorWhereTheRuntimeCannotOrderThem) {
  run_emulated({}, {gpu_like_old_hip, gpu_like_old_hip}, [](GpuRank& gpu) {
    const auto barrier = [&] { EXPECT_OK(tutti_barrier(gpu.world, gpu.stream)); };
    void* graphs[] = {gpu.capture(barrier), gpu.capture(barrier)};
    if (gpu.rank == 1) return;
    gpu.driver.launch_graph(graphs[0], gpu.other_native);
    gpu.driver.launch_graph(graphs[1], gpu.native);
    uint8_t unused = 0;
    gpu.driver.download(gpu.other_native, &unused, gpu.allocate(1), 1);
    EXPECT_ERROR(tutti_stream_wait(gpu.stream), TUTTI_ERROR_ARGUMENT, "at the same time", "streams or events");
  });
}

TEST(EmulatedGpu, TheHostCannotTouchItsMemory) {
  const TestDriver& driver = *find_driver("emulated");
  void* memory = driver.allocate(64);
  EXPECT_DEATH(*static_cast<volatile char*>(memory) = 1, "");
  driver.release(memory);
}

TEST(GpuModules, AnUnknownBackendIsNamedBesideThoseFound) {
  run({.size = 1}, [](const Rank&) {
    tutti_stream_t stream = nullptr;
    EXPECT_ERROR(tutti_stream_wrap("metal", nullptr, &stream), TUTTI_ERROR_NOT_FOUND, "metal", "emulated");
    EXPECT_ERROR(tutti_stream_wrap("../cuda", nullptr, &stream), TUTTI_ERROR_ARGUMENT, "not the name");
    EXPECT_ERROR(tutti_stream_wrap(nullptr, nullptr, &stream), TUTTI_ERROR_ARGUMENT, "`backend` is NULL");
    EXPECT_ERROR(tutti_stream_wrap("emulated", nullptr, nullptr), TUTTI_ERROR_ARGUMENT, "`out` is NULL");
  });
}

TEST(GpuModules, AMachineWithoutAGpuSaysSo) {
  std::vector<std::string> without_gpu;
  for (const char* backend : {"cuda", "hip"}) {
    const TestDriver* driver = find_driver(backend);
    if (driver != nullptr && driver->why_unusable() != nullptr) without_gpu.emplace_back(backend);
  }
  if (without_gpu.empty()) GTEST_SKIP() << "No module was built that lacks a GPU here.";
  run({.size = 1}, [&](const Rank&) {
    for (const std::string& backend : without_gpu) {
      tutti_stream_t stream = nullptr;
      EXPECT_ERROR(tutti_stream_wrap(backend.c_str(), nullptr, &stream), TUTTI_ERROR_DEVICE, "no usable " + backend);
    }
  });
}

}  // namespace
}  // namespace tutti::test
