// How much GPU memory a group takes, and that it gives it back.
#include "device_trial.h"
#include "engine/gpu/sizes.h"

namespace tutti::test {
namespace {

// Earlier tests' memory may still be on its way back, so less than before counts too.
TEST(EmulatedGpu, AGroupGivesItsMemoryBackWhenItAndItsGraphsHaveEnded) {
  for (const auto& [job, own_gpu] : {std::pair{Job{}, 0},
                                     {Job{}, gpu_like_old_hip},
                                     {Job{.settings = {"TUTTI_NET_PLUGIN=device"}, .hosts = {0, 1}}, 0}}) {
    run_emulated(job, {own_gpu, own_gpu}, [own_gpu = own_gpu](GpuRank& gpu) {
      const size_t before = probe().allocated_bytes(), ever_before = probe().bytes_ever_allocated();
      gpu.meet();
      tutti_group_t group = nullptr;
      ASSERT_OK(tutti_group_split(gpu.world, 0, 0, &group));
      int32_t* value = gpu.upload(std::vector{1});
      const auto scan = [&] { EXPECT_OK(tutti_scan(value, value, 1, TUTTI_INT32, TUTTI_SUM, group, gpu.stream)); };
      scan();
      if (own_gpu != gpu_like_old_hip) gpu.capture(scan);
      EXPECT_GT(probe().bytes_ever_allocated(), ever_before);
      gpu.meet();
      ASSERT_OK(tutti_group_destroy(group));
      gpu.destroy_graphs();
      EXPECT_TRUE(eventually([&] { return probe().allocated_bytes() <= before; }));
      gpu.meet();
    });
  }
}

TEST(EmulatedGpu, AFailedGroupGivesItsMemoryBackOnceItsLateKernelsHaveRun) {
  run_emulated({}, {}, [](GpuRank& gpu) {
    const size_t before = probe().allocated_bytes();
    tutti_group_t group = nullptr;
    ASSERT_OK(tutti_group_split(gpu.world, 0, 0, &group));
    ASSERT_OK(tutti_group_prepare(group, gpu.stream));
    gpu.driver.set_condition(gpu.native, Condition::stalled);
    EXPECT_OK(tutti_barrier(group, gpu.stream));
    gpu.meet();
    EXPECT_OK(tutti_group_abort(group, nullptr));
    EXPECT_OK(tutti_group_destroy(group));
    gpu.driver.set_condition(gpu.native, Condition::healthy);
    EXPECT_EQ(tutti_stream_wait(gpu.stream), TUTTI_ERROR_ABORTED);
    EXPECT_TRUE(eventually([&] { return probe().allocated_bytes() <= before; }));
    gpu.meet();
  });
}

// The sizes of a large group come from the code that a small one is seen to allocate by.
TEST(EmulatedGpu, AGroupOf1024RanksTakesUnder256MiBWhateverItsCalls) {
  const size_t before = probe().bytes_ever_allocated();
  run_emulated({.size = 6, .settings = {"TUTTI_NET_PLUGIN=device"}, .hosts = {0, 0, 0, 1, 1, 1}}, {},
               [&](GpuRank& gpu) {
                 expect_right(gpu, every_kind(gpu, 20011, true));
                 gpu.meet();
                 EXPECT_EQ(probe().bytes_ever_allocated() - before, 6 * device_bytes_across_hosts(6, 3));
                 gpu.meet();
               });
  for (size_t on_a_host = 1; on_a_host <= 128; ++on_a_host)
    EXPECT_LT(device_bytes_across_hosts(1024, on_a_host), size_t{256} << 20) << on_a_host;
}

}  // namespace
}  // namespace tutti::test
