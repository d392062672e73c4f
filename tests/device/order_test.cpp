// No GPU call passes for another, direct or replayed; completed calls are counted; and a failed call leaves NaN.
#include <cmath>
#include <random>
#include <thread>

#include "device_trial.h"
#include "runtime/failing_new.h"

namespace tutti::test {
namespace {

ON_EVERY_BACKEND(GpuOrder);

const Job fused_and_proxied[] = {{.settings = {"TUTTI_GPU_PEERS=1"}}, {.settings = {"TUTTI_GPU_PEERS=0"}}};

tutti_result_t add_up(GpuRank& gpu, const float* in, float* out, size_t count, tutti_group_t group) {
  return tutti_all_reduce(in, out, count, TUTTI_FLOAT32, TUTTI_SUM, group, gpu.stream);
}

bool is_all_nan(const std::vector<float>& values) {
  return std::all_of(values.begin(), values.end(), [](float value) { return std::isnan(value); });
}

uint64_t completed_in(tutti_group_t group) {
  uint64_t completed = 0;
  EXPECT_OK(tutti_group_completed(group, &completed));
  return completed;
}

// Three sums on a new group, each direct or replayed. Rank 1 makes the second through `fail`. Gives the group's status.
tutti_result_t sum_in_steps(GpuRank& gpu, unsigned seed,
                            const std::function<tutti_result_t(tutti_group_t, float*)>& fail) {
  std::mt19937 random(seed * 2 + static_cast<unsigned>(gpu.rank));
  const size_t count = seed % 2 == 0 ? 3 : 3001;
  tutti_group_t group = nullptr;
  EXPECT_OK(tutti_group_split(gpu.world, 0, 0, &group));
  gpu.forget_buffers();
  float* data = gpu.upload(std::vector(count, 0.F));
  void* graph = gpu.capture([&] { EXPECT_OK(add_up(gpu, data, data, count, group)); });
  for (int step = 1; step <= 3; ++step) {
    const std::vector own(count, static_cast<float>(step));
    gpu.driver.upload(gpu.native, data, own.data(), count * sizeof(float));
    tutti_result_t result = TUTTI_SUCCESS;
    if (step == 2 && gpu.rank == 1) {
      result = fail(group, data);
    } else if (random() % 2 == 0) {
      result = add_up(gpu, data, data, count, group);
    } else {
      gpu.driver.launch_graph(graph, gpu.native);
    }
    const tutti_result_t awaited = tutti_stream_wait(gpu.stream);
    if (result != TUTTI_SUCCESS) continue;
    const std::vector<float> sums = gpu.download(data, count);
    EXPECT_TRUE(awaited == TUTTI_SUCCESS ? sums == std::vector(count, 2.F * step) : is_all_nan(sums))
        << "seed " << seed << ", step " << step << ": result " << awaited << " with " << sums[0];
  }
  gpu.meet();
  const tutti_result_t status = tutti_group_status(group);
  gpu.destroy_graphs();
  EXPECT_OK(tutti_group_destroy(group));
  return status;
}

TEST_P(GpuOrder, NoRankGetsAnotherStepsDataBesideGraphs) {
  for (const Job& job : fused_and_proxied) {
    run(job, [](GpuRank& gpu) {
      for (unsigned seed = 0; seed < 8; ++seed) {
        const auto refuse = [&](tutti_group_t group, float* data) {
          if (seed / 2 % 2 == 0) return add_up(gpu, nullptr, data, 1, group);
          EXPECT_OK(tutti_group_refuse(group, "no"));
          return TUTTI_ERROR_ARGUMENT;
        };
        EXPECT_EQ(sum_in_steps(gpu, seed, refuse), TUTTI_ERROR_MISMATCH) << seed;
      }
    });
  }
}

TEST(EmulatedGpu, NoRankGetsAnotherStepsDataWhenEachAllocationFailsInTurn) {
  for (const Job& job : fused_and_proxied) {
    std::atomic<bool> has_lacked_memory = true;
    run_on("emulated", job, [&](GpuRank& gpu) {
      long number = 1;
      for (; has_lacked_memory; ++number) {
        const auto starve = [&](tutti_group_t group, float* data) {
          const FailingAllocation failure(number, number % 2 == 0);
          const tutti_result_t result = add_up(gpu, data, data, 3, group);
          has_lacked_memory = FailingAllocation::has_happened();
          return result;
        };
        gpu.meet();
        EXPECT_NE(sum_in_steps(gpu, 2 * static_cast<unsigned>(number), starve), TUTTI_ERROR_TIMEOUT);
      }
      EXPECT_GT(number, 2);
    });
  }
}

TEST_P(GpuOrder, ACallThatAllRefuseBetweenReplaysLeavesTheGroupUsable) {
  for (const Job& job : fused_and_proxied) {
    run(job, [](GpuRank& gpu) {
      float* value = gpu.upload(std::vector{1.F});
      EXPECT_OK(tutti_group_refuse(gpu.world, nullptr));
      void* graph = gpu.capture([&] { EXPECT_OK(add_up(gpu, value, value, 1, gpu.world)); });
      for (int round = 0; round < 5; ++round) {
        gpu.driver.launch_graph(graph, gpu.native);
        EXPECT_ERROR(add_up(gpu, nullptr, value, 1, gpu.world), TUTTI_ERROR_ARGUMENT, "NULL");
        EXPECT_OK(add_up(gpu, value, value, 1, gpu.world));
        gpu.driver.launch_graph(graph, gpu.native);
        EXPECT_OK(tutti_group_refuse(gpu.world, nullptr));
      }
      ASSERT_OK(tutti_barrier(gpu.world, gpu.stream));
      EXPECT_EQ(gpu.download(value, 1)[0], 1 << 15);
      EXPECT_EQ(completed_in(gpu.world), 27U);
    });
  }
}

// Rank 0 refuses the first step and rank 1 the second, so that both have one refusal before their next call.
TEST_P(GpuOrder, RefusalsOfAGpuCallAndOfAHostCallDoNotCancelOut) {
  for (const Job& job : fused_and_proxied) {
    run(job, [](GpuRank& gpu) {
      float* data = gpu.upload(std::vector{1.F});
      EXPECT_EQ(add_up(gpu, gpu.rank == 0 ? nullptr : data, data, 1, gpu.world) == TUTTI_SUCCESS, gpu.rank == 1);
      if (gpu.rank == 1) {
        EXPECT_OK(tutti_group_refuse(gpu.world, nullptr));
      }
      EXPECT_ERROR(tutti_barrier(gpu.world, nullptr), TUTTI_ERROR_MISMATCH, "refused");
      tutti_stream_wait(gpu.stream);
    });
  }
}

TEST(EmulatedGpu, ARefusalDoesNotOvertakeAReplayThatIsOnItsWay) {
  for (const Job& job : fused_and_proxied) {
    run_on("emulated", job, [](GpuRank& gpu) {
      float* data = gpu.upload(std::vector{1.F});
      void* graph = gpu.capture([&] { EXPECT_OK(add_up(gpu, data, data, 1, gpu.world)); });
      gpu.driver.set_condition(gpu.native, Condition::stalled);
      const std::jthread restarts([&] {
        std::this_thread::sleep_for(50ms);
        gpu.driver.set_condition(gpu.native, Condition::healthy);
      });
      if (gpu.rank == 1) gpu.driver.launch_graph(graph, gpu.native);
      EXPECT_OK(tutti_group_refuse(gpu.world, nullptr));
      if (gpu.rank == 0) gpu.driver.launch_graph(graph, gpu.native);
      EXPECT_ERROR(tutti_stream_wait(gpu.stream), TUTTI_ERROR_MISMATCH, "refused");
    });
  }
}

TEST_P(GpuOrder, AReplayThatWaitsForARefusedCallIsToldWhy) {
  for (const Job& job : fused_and_proxied) {
    run(job, [](GpuRank& gpu) {
      void* graph = gpu.capture([&] { EXPECT_OK(tutti_barrier(gpu.world, gpu.stream)); });
      if (gpu.rank == 1) {
        EXPECT_OK(tutti_group_refuse(gpu.world, "no batch"));
      } else {
        gpu.driver.launch_graph(graph, gpu.native);
        EXPECT_ERROR(tutti_stream_wait(gpu.stream), TUTTI_ERROR_MISMATCH, "rank 1", "refused (no batch)");
      }
      gpu.meet();
      EXPECT_ERROR(tutti_group_status(gpu.world), TUTTI_ERROR_MISMATCH, "no batch");
    });
  }
}

// The root of a short broadcast does not wait, so its next call would meet rank 1's first.
TEST_P(GpuOrder, AHostCallInPlaceOfAGpuCallIsFoundBesideAnyGraph) {
  for (const Job& job : fused_and_proxied) {
    run(job, [](GpuRank& gpu) {
      float* value = gpu.upload(std::vector{1.F, 1.F});
      const size_t counts[] = {1, 1};
      gpu.capture([&] {
        EXPECT_OK(tutti_barrier(gpu.world, gpu.stream));
        EXPECT_OK(tutti_all_gather_v(value + gpu.rank, value, counts, nullptr, TUTTI_FLOAT32, gpu.world, gpu.stream));
      });
      float on_host = 1;
      if (gpu.rank == 0) {
        EXPECT_OK(tutti_broadcast(&on_host, &on_host, 1, TUTTI_FLOAT32, 0, gpu.world, nullptr));
      }
      ASSERT_OK(tutti_broadcast(value, value, 1, TUTTI_FLOAT32, 0, gpu.world, gpu.stream));
      const tutti_result_t result = tutti_stream_wait(gpu.stream);
      EXPECT_TRUE(eventually([&] { return tutti_group_status(gpu.world) != TUTTI_SUCCESS; }));
      EXPECT_ERROR(gpu.rank == 0 ? tutti_group_status(gpu.world) : result, TUTTI_ERROR_MISMATCH,
                   "rank 0 made more host");
    });
  }
}

TEST_P(GpuOrder, TheShrinkPointCountsEveryPathAndStopsAtTheFirstFailure) {
  for (const Job& job : fused_and_proxied) {
    run(job, [](GpuRank& gpu) {
      float* data = gpu.upload(std::vector(5000, 0.F));
      void* graph = gpu.capture([&] { EXPECT_OK(add_up(gpu, data, data, 5000, gpu.world)); });
      ASSERT_OK(add_up(gpu, data, data, 5000, gpu.world));
      ASSERT_OK(tutti_barrier(gpu.world, nullptr));
      ASSERT_OK(add_up(gpu, data, data, 1, gpu.world));
      gpu.driver.launch_graph(graph, gpu.native);
      ASSERT_OK(tutti_stream_wait(gpu.stream));
      EXPECT_EQ(completed_in(gpu.world), 4U);
      if (gpu.rank == 0) {
        EXPECT_OK(add_up(gpu, data, data, 1, gpu.world));
      }
      gpu.meet();
      tutti_group_t survivors = nullptr;
      ASSERT_OK(tutti_group_shrink(gpu.world, &survivors));
      uint64_t point = 0;
      EXPECT_OK(tutti_group_shrink_point(survivors, &point));
      EXPECT_EQ(point, 4U);
      EXPECT_EQ(completed_in(gpu.world), 4U);
      EXPECT_EQ(tutti_stream_wait(gpu.stream), gpu.rank == 0 ? TUTTI_ERROR_ABORTED : TUTTI_SUCCESS);
    });
  }
}

TEST(EmulatedGpu, AHostCallThatOvertakesAFusedOneIsNotCountedBeforeIt) {
  run_on("emulated", {}, [](GpuRank& gpu) {
    ASSERT_OK(tutti_barrier(gpu.world, nullptr));
    gpu.driver.set_condition(gpu.native, Condition::stalled);
    for (tutti_stream_t stream : {gpu.stream, tutti_stream_t{}, gpu.stream, tutti_stream_t{}})
      EXPECT_OK(tutti_barrier(gpu.world, stream));
    EXPECT_EQ(completed_in(gpu.world), 1U);
    gpu.driver.set_condition(gpu.native, Condition::healthy);
    ASSERT_OK(tutti_stream_wait(gpu.stream));
    EXPECT_EQ(completed_in(gpu.world), 5U);
  });
}

TEST_P(GpuOrder, AReplayAfterItsWrappersEndWorksUntilItsGroupFails) {
  for (const Job& job : fused_and_proxied) {
    run(job, [](GpuRank& gpu) {
      float* value = gpu.upload(std::vector{1.F});
      void* graph = gpu.capture([&] { EXPECT_OK(add_up(gpu, value, value, 1, gpu.world)); });
      ASSERT_OK(tutti_stream_destroy(std::exchange(gpu.stream, nullptr)));
      gpu.driver.launch_graph(graph, gpu.native);
      EXPECT_EQ(gpu.download(value, 1)[0], 2);
      gpu.meet();
      if (gpu.rank == 1) {
        EXPECT_OK(tutti_group_abort(gpu.world, "enough"));
        return;
      }
      gpu.driver.launch_graph(graph, gpu.native);
      EXPECT_TRUE(is_all_nan(gpu.download(value, 1)));
      EXPECT_ERROR(tutti_group_status(gpu.world), TUTTI_ERROR_ABORTED, "enough");
    });
  }
}

// Rank 0 makes its calls, rank 1 aborts, and `check` sees what they left.
void fail_calls(const std::string& backend, const std::function<void(GpuRank&, float*)>& calls,
                const std::function<bool(size_t index)>& is_output) {
  for (const Job& job : fused_and_proxied) {
    run_on(backend, job, [&](GpuRank& gpu) {
      constexpr size_t count = 20000;
      float* data = gpu.upload(std::vector(count, 1.F));
      if (gpu.rank == 0) calls(gpu, data);
      gpu.meet();
      if (gpu.rank == 1) {
        EXPECT_OK(tutti_group_abort(gpu.world, nullptr));
        return;
      }
      const std::vector<float> left = gpu.download(data, count);
      for (size_t i = 0; i < count; ++i) ASSERT_TRUE(is_output(i) ? std::isnan(left[i]) : left[i] == 1) << i;
      EXPECT_EQ(tutti_stream_wait(gpu.stream), TUTTI_ERROR_ABORTED);
    });
  }
}

TEST_P(GpuOrder, FailedCollectivesLeaveNanInTheirOutputAndNowhereElse) {
  fail_calls(
      GetParam(),
      [](GpuRank& gpu, float* data) {
        const size_t counts[] = {2, 3}, offsets[] = {10, 0};
        EXPECT_OK(add_up(gpu, data + 10000, data + 100, 9001, gpu.world));
        EXPECT_OK(tutti_all_gather_v(data + 20, data, counts, offsets, TUTTI_FLOAT32, gpu.world, gpu.stream));
        // What a call in place only passes on is the caller's still, and integers have no NaN.
        EXPECT_OK(tutti_all_gather(data + 30, data + 30, 5, TUTTI_FLOAT32, gpu.world, gpu.stream));
        EXPECT_OK(tutti_broadcast(data + 50, data + 50, 5, TUTTI_FLOAT32, 0, gpu.world, gpu.stream));
        EXPECT_OK(tutti_broadcast(nullptr, data + 60, 5, TUTTI_INT32, 1, gpu.world, gpu.stream));
      },
      [](size_t i) { return i < 3 || i == 10 || i == 11 || (i >= 35 && i < 40) || (i >= 100 && i < 9101); });
}

TEST_P(GpuOrder, AFailedBatchLeavesNanInEachOfManyReceives) {
  fail_calls(
      GetParam(),
      [](GpuRank& gpu, float* data) {
        std::vector<tutti_transfer_t> batch{{TUTTI_SEND, data + 1, 1, TUTTI_FLOAT32, 1}};
        for (size_t i = 0; i < 50; ++i) batch.push_back({TUTTI_RECV, data + 2 * i, 1, TUTTI_FLOAT32, 1});
        EXPECT_OK(tutti_batch(batch.data(), batch.size(), gpu.world, gpu.stream));
      },
      [](size_t i) { return i < 100 && i % 2 == 0; });
}

TEST_P(GpuOrder, EveryFloatTypeGetsItsOwnNan) {
  run({}, [](GpuRank& gpu) {
    const tutti_type_t types[] = {TUTTI_FLOAT16, TUTTI_BFLOAT16, TUTTI_FLOAT64, TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2};
    double* data = gpu.upload(std::vector(5, 0.0));
    for (size_t i = 0; gpu.rank == 0 && i < 5; ++i)
      EXPECT_OK(tutti_all_reduce(data + i, data + i, 1, types[i], TUTTI_SUM, gpu.world, gpu.stream));
    gpu.meet();
    if (gpu.rank == 1) {
      EXPECT_OK(tutti_group_abort(gpu.world, nullptr));
      return;
    }
    EXPECT_EQ(tutti_stream_wait(gpu.stream), TUTTI_ERROR_ABORTED);
    const std::vector<double> left = gpu.download(data, 5);
    for (size_t i = 0; i < 5; ++i) EXPECT_TRUE(std::isnan(reference::decode(types[i], &left[i]))) << types[i];
  });
}

}  // namespace
}  // namespace tutti::test
