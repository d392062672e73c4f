// Reductions through a plugin's table, on host and GPU buffers.
#include "device_trial.h"

namespace tutti::test {
namespace {

using Fault = SwitchProbe::Fault;

class InNetwork : public testing::Test {
 protected:
  void SetUp() override {
    network.adapters = 1;
    network.sent_bytes = network.registered_host_bytes = 0;
  }
  void TearDown() override { EXPECT_EQ(network.members, 0); }

  static Job job_on(const std::vector<int>& hosts, const std::string& setting = "TUTTI_ALGO=in_network") {
    return {.size = static_cast<int>(hosts.size()), .settings = {"TUTTI_NET_PLUGIN=switch", setting}, .hosts = hosts};
  }

  SwitchProbe& network = switch_probe();
};

constexpr size_t long_count = 150001;
constexpr Exercise long_sum{.count = long_count, .type = TUTTI_INT32};

TEST_F(InNetwork, IsRightOnEveryLayout) {
  for (const auto& [hosts, adapters] :
       std::vector<std::pair<std::vector<int>, int>>{{{0, 1}, 1}, {{0, 1, 0, 2, 0}, 2}, {{0, 0, 0, 1, 1}, 2}}) {
    network.adapters = adapters;
    network.sent_bytes = 0;
    run(job_on(hosts), [](const Rank& own) {
      for (const Kind kind : {Kind::all_reduce, Kind::reduce_scatter}) {
        for (const size_t length : {0, 1, 3, 1031})
          EXPECT_EQ(exercise({kind, length, TUTTI_INT32, TUTTI_MAX, 0, own.rank % 2 == 0}, own.world), "");
        EXPECT_EQ(exercise({.kind = kind, .count = 777, .type = TUTTI_INT32, .premultiplied = true}, own.world), "");
      }
    });
    EXPECT_GT(network.sent_bytes, 0u);
  }
}

TEST_F(InNetwork, SendsEachByteOnceFromEachHostThroughOneLeaderForEachAdapter) {
  network.adapters = 2;
  run(job_on({0, 0, 0, 1, 1}), [&](const Rank& own) {
    EXPECT_EQ(exercise(long_sum, own.world), "");
    EXPECT_EQ(network.members, 2 * 2);
    own.meet();
  });
  EXPECT_EQ(network.sent_bytes, 2 * long_count * 4);
}

TEST_F(InNetwork, IsChosenForLongCallsAndTakesRegisteredBuffersInPlace) {
  for (const bool is_allowed : {false, true}) {
    run(job_on({0, 1, 2, 3}, is_allowed ? "TUTTI_NET_MBPS=1000" : "TUTTI_IN_NETWORK=0"), [](const Rank& own) {
      EXPECT_EQ(exercise({.count = 2, .type = TUTTI_INT32}, own.world), "");
      EXPECT_EQ(exercise({.count = long_count, .type = TUTTI_INT32, .tutti_memory = true}, own.world), "");
    });
    EXPECT_EQ(network.sent_bytes, is_allowed ? 4 * long_count * 4 : 0);
    EXPECT_EQ(network.registered_host_bytes, 2 * network.sent_bytes);
  }
}

TEST_F(InNetwork, LeavesWhatItLacksToAnOrdinaryAlgorithm) {
  run(job_on({0, 0, 1}), [](const Rank& own) {
    EXPECT_EQ(exercise({.count = 999, .type = TUTTI_FLOAT64}, own.world), "");
    EXPECT_EQ(exercise({.count = 999, .type = TUTTI_INT32, .op = TUTTI_MIN}, own.world), "");
    EXPECT_EQ(exercise({.count = 999, .type = TUTTI_FLOAT32, .op = TUTTI_AVG}, own.world), "");
    EXPECT_EQ(exercise({.count = 999, .type = TUTTI_FLOAT32, .op = TUTTI_MAX}, own.world), "");
    EXPECT_EQ(exercise({.count = 999, .type = TUTTI_INT32}, own.world), "");
  });
  EXPECT_EQ(network.sent_bytes, 2 * 999 * 4u);
}

TEST_F(InNetwork, TakesACompressedOperatorAsThePlainOne) {
  constexpr size_t count = 20'001;
  run_emulated(job_on({0, 0, 1}), {0, 1, 0}, [](GpuRank& gpu) {
    tutti_op_t op{};
    EXPECT_OK(tutti_op_create_compressed(TUTTI_SUM, TUTTI_WIRE_BFLOAT16, &op));
    std::vector on_host(count, 1025.0F);
    float* on_gpu = gpu.upload(on_host);
    EXPECT_OK(tutti_all_reduce(on_host.data(), on_host.data(), count, TUTTI_FLOAT32, op, gpu.world, nullptr));
    EXPECT_OK(tutti_all_reduce(on_gpu, on_gpu, count, TUTTI_FLOAT32, op, gpu.world, gpu.stream));
    EXPECT_OK(tutti_stream_wait(gpu.stream));
    EXPECT_TRUE(on_host == std::vector(count, 3075.0F));
    EXPECT_TRUE(gpu.download(on_gpu, count) == on_host);
    EXPECT_OK(tutti_op_destroy(op));
  });
  EXPECT_EQ(network.sent_bytes, 2 * 2 * count * 4);
}

TEST_F(InNetwork, IsLeftOutByAllWhereOneLeaderCannotJoin) {
  for (const Fault fault : {Fault::in_prepare, Fault::in_join}) {
    const TemporaryFile log;
    Job job = job_on({0, 0, 1, 2});
    job.settings.insert(job.settings.end(), {"TUTTI_DEBUG=warn", "TUTTI_DEBUG_FILE=" + log.path()});
    network.fault = fault;
    run(job, [](const Rank& own) {
      for (int call = 0; call < 2; ++call) EXPECT_EQ(exercise({.count = 999, .type = TUTTI_INT32}, own.world), "");
    });
    EXPECT_EQ(network.sent_bytes, 0u);
    EXPECT_THAT(log.read(), testing::HasSubstr("the switch is on fire"));
  }
}

TEST_F(InNetwork, NeverSeesCallsThatDiffer) {
  for (const bool has_joined : {false, true}) {
    run(job_on({0, 0, 1}), [&](const Rank& own) {
      std::vector<int32_t> data(100);
      if (has_joined) {
        ASSERT_OK(tutti_all_reduce(data.data(), data.data(), 0, TUTTI_INT32, TUTTI_SUM, own.world, nullptr));
      }
      EXPECT_ERROR(tutti_all_reduce(data.data(), data.data(), own.rank == 2 ? 99 : 100, TUTTI_INT32, TUTTI_SUM,
                                    own.world, nullptr),
                   TUTTI_ERROR_MISMATCH, "99", "100");
    });
  }
  EXPECT_EQ(network.sent_bytes, 0u);
}

TEST_F(InNetwork, FailsOnEveryRankWithTheNetworksReason) {
  network.fault = Fault::in_reduction;
  run(job_on({0, 0, 1}), [](const Rank& own) {
    std::vector<int32_t> data(1000);
    EXPECT_ERROR(tutti_all_reduce(data.data(), data.data(), data.size(), TUTTI_INT32, TUTTI_SUM, own.world, nullptr),
                 TUTTI_ERROR_NETWORK, "all_reduce #1", "the switch is on fire");
  });
}

TEST_F(InNetwork, IsRightOnGpuBuffersRegisteredOrNot) {
  run_emulated(job_on({0, 0, 1}), {0, 1, 0}, [](GpuRank& gpu) {
    for (const bool is_registered : {false, true}) {
      gpu.share_arena(is_registered);
      expect_right(gpu, {{.count = long_count, .type = TUTTI_INT32, .in_place = gpu.rank == 0},
                         {.count = 1, .type = TUTTI_INT32},
                         {.count = 500, .type = TUTTI_INT64},
                         {.kind = Kind::reduce_scatter, .count = 5003, .type = TUTTI_INT32}});
    }
  });
  EXPECT_EQ(network.sent_bytes, 2 * 2 * (long_count + 1 + 3 * size_t{5003}) * 4);
}

TEST_F(InNetwork, GetsTheSlicesOfAllBlocksInOneOrderBesideHostCalls) {
  network.adapters = 2;
  run_emulated(job_on({0, 0, 1, 1}), {0, 1, 0, 1}, [](GpuRank& gpu) {
    const DeviceTrial trial(gpu, {.count = 500'009, .type = TUTTI_INT32});
    ASSERT_OK(trial.enqueue());
    EXPECT_EQ(exercise(long_sum, gpu.world), "");
    EXPECT_EQ(trial.compare_with_reference(), "");
  });
  EXPECT_EQ(network.sent_bytes, 2 * (500'009 + long_count) * 4);
}

TEST_F(InNetwork, NeverSeesGpuCallsThatDiffer) {
  run_emulated(job_on({0, 0, 1}), {}, [](GpuRank& gpu) {
    uint8_t* data = gpu.allocate(4 << 20);
    const size_t count = gpu.rank == 2 ? 999'999 : 1'000'000;
    const tutti_result_t queued = tutti_all_reduce(data, data, count, TUTTI_INT32, TUTTI_SUM, gpu.world, gpu.stream);
    EXPECT_ERROR(queued == TUTTI_SUCCESS ? tutti_stream_wait(gpu.stream) : queued, TUTTI_ERROR_MISMATCH, "999999");
  });
  EXPECT_EQ(network.sent_bytes, 0u);
}

TEST_F(InNetwork, FailsGpuCallsWithTheNetworksReason) {
  network.fault = Fault::in_reduction;
  run_emulated(job_on({0, 0, 1}), {}, [](GpuRank& gpu) {
    uint8_t* data = gpu.allocate(4000);
    EXPECT_OK(tutti_all_reduce(data, data, 1000, TUTTI_INT32, TUTTI_SUM, gpu.world, gpu.stream));
    EXPECT_ERROR(tutti_stream_wait(gpu.stream), TUTTI_ERROR_NETWORK, "all_reduce #1", "the switch is on fire");
  });
}

TEST_F(InNetwork, TakesAGraphsBuffersInPlace) {
  run_emulated(job_on({0, 1}), {}, [](GpuRank& gpu) {
    int32_t* buffer = gpu.upload(std::vector(long_count, gpu.rank + 1));
    void* graph = gpu.capture([&] {
      EXPECT_OK(tutti_all_reduce(buffer, buffer, long_count, TUTTI_INT32, TUTTI_SUM, gpu.world, gpu.stream));
    });
    for (int replay = 0; replay < 2; ++replay) gpu.driver.launch_graph(graph, gpu.native);
    EXPECT_OK(tutti_stream_wait(gpu.stream));
    EXPECT_TRUE(gpu.download(buffer, long_count) == std::vector(long_count, 6));
    EXPECT_EQ(probe().use_of(buffer).sent_bytes, 2 * long_count * 4);
    EXPECT_EQ(probe().use_of(buffer).landed_bytes, 2 * long_count * 4);
  });
}

TEST_F(InNetwork, GetsNoGpuMemoryAndNothingToReduceFromAJobThatEncrypts) {
  Job job = job_on({0, 1});
  job.settings.emplace_back("TUTTI_ENCRYPT=1");
  run_emulated(job, {}, [](GpuRank& gpu) {
    EXPECT_EQ(exercise(long_sum, gpu.world), "");
    int32_t* buffer = gpu.upload(std::vector(long_count, gpu.rank + 1));
    void* graph = gpu.capture([&] {
      EXPECT_OK(tutti_all_reduce(buffer, buffer, long_count, TUTTI_INT32, TUTTI_SUM, gpu.world, gpu.stream));
    });
    gpu.driver.launch_graph(graph, gpu.native);
    EXPECT_OK(tutti_stream_wait(gpu.stream));
    EXPECT_TRUE(gpu.download(buffer, long_count) == std::vector(long_count, 3));
    EXPECT_EQ(probe().use_of(buffer).sent_bytes + probe().use_of(buffer).landed_bytes, 0u);
  });
  EXPECT_EQ(network.sent_bytes, 0u);
}

}  // namespace
}  // namespace tutti::test
