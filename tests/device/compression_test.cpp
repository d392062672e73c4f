// Compressed sums and averages on GPU streams.
#include "gpu_job.h"
#include "runtime/compressed_call.h"

namespace tutti::test {
namespace {

ON_EVERY_BACKEND(GpuCompression);

void expect_gpus_within_bound(const std::string& backend, const std::vector<int>& hosts, const std::string& blocks,
                              const std::vector<unsigned>& seeds, size_t count) {
  const int size = static_cast<int>(hosts.size());
  std::vector<CompressedCall> calls;
  calls.reserve(seeds.size());
  for (const unsigned seed : seeds) calls.emplace_back(seed, size, count + 131 * seed);
  const Job job{.size = size, .settings = {"TUTTI_NET_MBPS=1000", "TUTTI_GPU_BLOCKS=" + blocks}, .hosts = hosts};
  run_on(backend, job, [&](GpuRank& gpu) {
    for (size_t index = 0; index < calls.size(); ++index) {
      uint8_t* in = gpu.upload(calls[index].input_of(gpu.rank));
      uint8_t* out = (index + gpu.rank) % 2 == 0 ? in : gpu.allocate(calls[index].input_of(gpu.rank).size() + 4) + 4;
      const uint8_t* result = calls[index].start(gpu.rank, in, out, gpu.world, gpu.stream);
      EXPECT_OK(tutti_stream_wait(gpu.stream));
      calls[index].results[gpu.rank] = gpu.download(result, calls[index].results[gpu.rank].size());
      gpu.forget_buffers();
    }
  });
  for (const CompressedCall& call : calls) EXPECT_EQ(call.fault(), "") << testing::PrintToString(hosts);
}

// At this speed, the blocks of the last two jobs take several windows, staggered.
TEST_P(GpuCompression, KeepsTheErrorBound) {
  expect_gpus_within_bound(GetParam(), {0, 1, 2}, "1", {0, 5, 10, 15}, 33'000);
  expect_gpus_within_bound(GetParam(), {0, 0, 1, 1}, "3", {21, 16, 6, 11}, 33'000);
  expect_gpus_within_bound(GetParam(), {0, 1, 0, 0, 1}, "2", {9, 13, 20}, 150'000);
}

TEST(SlowGpuCompression, KeepsTheErrorBoundOnManyShapes) {
  std::mt19937 random(21);
  for (unsigned seed = 0; seed < 48; seed += 2) {
    std::vector<int> hosts{0, 1};
    for (unsigned more = random() % 7; more > 0; --more) hosts.push_back(static_cast<int>(random() % 4));
    const std::string blocks = std::to_string(1 + random() % 4);
    expect_gpus_within_bound("emulated", hosts, blocks, {seed, seed + 1}, seed % 10 == 0 ? 900'000 : 100'000);
  }
}

TEST(EmulatedGpu, TheSettingCompressesWhatTheNetworkCarries) {
  constexpr size_t count = 1 << 16;
  const Job job{.size = 4,
                .settings = {"TUTTI_NET_PLUGIN=device", "TUTTI_NET_MBPS=1000", "TUTTI_COMPRESS=int8"},
                .hosts = {0, 0, 1, 1}};
  run_emulated(job, {0, 1, 0, 1}, [&](GpuRank& gpu) {
    float* data = gpu.upload(std::vector(count, 3.0F));
    const size_t sent = traffic().sent_from_device;
    gpu.meet();
    EXPECT_OK(tutti_all_reduce(data, data, count, TUTTI_FLOAT32, TUTTI_SUM, gpu.world, gpu.stream));
    EXPECT_OK(tutti_stream_wait(gpu.stream));
    EXPECT_TRUE(gpu.download(data, count) == std::vector(count, 12.0F));
    gpu.meet();
    // Each host sends half of its sums, and then half of the results.
    EXPECT_EQ(traffic().sent_from_device - sent, 2 * (count + count / 64 * sizeof(float)));
  });
}

}  // namespace
}  // namespace tutti::test
