// Buffers that peers and plugins use in place: registered, allocated by Tutti, or captured in a graph.
#include <filesystem>
#include <thread>

#include "device_trial.h"

namespace tutti::test {
namespace {

ON_EVERY_BACKEND(GpuMemory);

constexpr size_t count = 300007;

// Fills the buffer with this rank's number, and checks the sum.
void sum_and_check(GpuRank& gpu, void* buffer, const std::function<void()>& call) {
  const std::vector own(count, gpu.rank + 1);
  gpu.driver.upload(gpu.native, buffer, own.data(), count * sizeof(int32_t));
  call();
  EXPECT_OK(tutti_stream_wait(gpu.stream));
  EXPECT_TRUE(gpu.download(static_cast<int32_t*>(buffer), count) == std::vector(count, gpu.size * (gpu.size + 1) / 2));
}

void sum(GpuRank& gpu, void* buffer) {
  EXPECT_OK(tutti_all_reduce(buffer, buffer, count, TUTTI_INT32, TUTTI_SUM, gpu.world, gpu.stream));
}

TEST_P(GpuMemory, TuttisOwnIsUsedAndFreed) {
  run({}, [](GpuRank& gpu) {
    const char* backend = GetParam().c_str();
    void* buffer = nullptr;
    int current = TUTTI_NO_DEVICE, holder = TUTTI_NO_DEVICE;
    ASSERT_OK(tutti_device_alloc(backend, &buffer, count * sizeof(int32_t)));
    ASSERT_OK(tutti_device_get(backend, &current));
    ASSERT_OK(tutti_device_of(backend, buffer, &holder));
    EXPECT_EQ(holder, current);
    gpu.meet();
    for (int round = 0; round < 3; ++round) sum_and_check(gpu, buffer, [&] { sum(gpu, buffer); });
    gpu.meet();
    EXPECT_ERROR(tutti_mem_deregister(buffer), TUTTI_ERROR_ARGUMENT, "did not come from");
    ASSERT_OK(tutti_mem_free(buffer));
    EXPECT_ERROR(tutti_mem_free(buffer), TUTTI_ERROR_ARGUMENT, "already released");
  });
}

TEST_P(GpuMemory, BadRegistrationsAreRefused) {
  run({.size = 1}, [](GpuRank& gpu) {
    const char* backend = GetParam().c_str();
    uint8_t* buffer = gpu.allocate(256);
    int on_host = 0;
    EXPECT_ERROR(tutti_device_register(backend, &on_host, 4), TUTTI_ERROR_ARGUMENT, "tutti_mem_register");
    EXPECT_ERROR(tutti_device_register(backend, buffer, size_t{1} << 50), TUTTI_ERROR_ARGUMENT, "Check the size");
    EXPECT_ERROR(tutti_device_set(backend, 1000), TUTTI_ERROR_DEVICE, "GPU 1000");
    ASSERT_OK(tutti_device_register(backend, buffer, 256));
    EXPECT_ERROR(tutti_device_register(backend, buffer, 128), TUTTI_ERROR_ARGUMENT, "already registered");
    ASSERT_OK(tutti_mem_deregister(buffer));
  });
}

// Calls until a peer has read every rank's buffer in place, since no call waits for the peers to map it.
void sum_until_read_in_place(GpuRank& gpu, void* buffer) {
  for (int32_t is_read = 0, round = 0; is_read == 0; ++round) {
    ASSERT_LT(round, 200);
    sum_and_check(gpu, buffer, [&] { sum(gpu, buffer); });
    is_read = probe().use_of(buffer).peer_accesses != 0 ? 1 : 0;
    ASSERT_OK(tutti_all_reduce(&is_read, &is_read, 1, TUTTI_INT32, TUTTI_MIN, gpu.world, nullptr));
  }
}

TEST(EmulatedGpu, PeersReadRegisteredVirtualMemoryInPlaceUntilItIsDeregistered) {
  run_emulated({.size = 3}, {0, 1, 0}, [](GpuRank& gpu) {
    void* buffer = gpu.allocate(count * sizeof(int32_t));
    MemoryUse& use = probe().use_of(buffer);
    sum_and_check(gpu, buffer, [&] { sum(gpu, buffer); });
    EXPECT_EQ(use.attachments, 0);
    ASSERT_OK(tutti_device_register("emulated", buffer, count * sizeof(int32_t)));
    sum_until_read_in_place(gpu, buffer);
    ASSERT_OK(tutti_mem_deregister(buffer));
    EXPECT_TRUE(eventually([&] { return use.attachments == 0; }));
    sum_and_check(gpu, buffer, [&] { sum(gpu, buffer); });
  });
}

TEST(EmulatedGpu, NoPeerMapsPlainMemoryOfTheProgram) {
  run_emulated({}, {0, 1}, [](GpuRank& gpu) {
    void* buffer = gpu.driver.allocate(count * sizeof(int32_t));
    ASSERT_OK(tutti_device_register("emulated", buffer, count * sizeof(int32_t)));
    void* graph = gpu.capture([&] { sum(gpu, buffer); });
    sum_and_check(gpu, buffer, [&] { gpu.driver.launch_graph(graph, gpu.native); });
    EXPECT_EQ(probe().use_of(buffer).attachments, 0);
    EXPECT_OK(tutti_mem_deregister(buffer));
    gpu.driver.release(buffer);
  });
}

// Rank 1's kernel waits for rank 0 until the end, so a free that waited for its unmapping would never return. The
// device faults if plain memory is freed beneath a mapping.
TEST(EmulatedGpu, FreeingWaitsForNoPeerAndLeavesItNoMappingOfFreedMemory) {
  for (const int own_gpu : {0, gpu_like_old_hip}) {
    run_emulated({}, {own_gpu, 1}, [](GpuRank& gpu) {
      void* buffer = nullptr;
      ASSERT_OK(tutti_device_alloc("emulated", &buffer, count * sizeof(int32_t)));
      MemoryUse& use = probe().use_of(buffer);
      sum_until_read_in_place(gpu, buffer);
      if (gpu.rank == 1) {
        EXPECT_OK(tutti_barrier(gpu.world, gpu.stream));
      }
      gpu.meet();
      EXPECT_OK(tutti_mem_free(buffer));
      gpu.meet();
      if (gpu.rank == 0) {
        EXPECT_OK(tutti_barrier(gpu.world, gpu.stream));
      }
      EXPECT_TRUE(eventually([&] { return use.attachments == 0; }));
    });
  }
}

// The device faults if a kernel touches memory that is gone.
TEST(EmulatedGpu, FreedMemoryLastsUntilTheKernelsBeforeTheFreeHaveRun) {
  run_emulated({.size = 1}, {}, [](GpuRank& gpu) {
    void* buffer = nullptr;
    ASSERT_OK(tutti_device_alloc("emulated", &buffer, sizeof(int32_t)));
    const int32_t five = 5;
    gpu.driver.upload(gpu.native, buffer, &five, sizeof five);
    int32_t* copy = gpu.upload(std::vector{0});
    gpu.driver.set_condition(gpu.native, Condition::stalled);
    EXPECT_OK(tutti_broadcast(buffer, copy, 1, TUTTI_INT32, 0, gpu.world, gpu.stream));
    EXPECT_OK(tutti_mem_free(buffer));
    std::this_thread::sleep_for(30ms);
    gpu.driver.set_condition(gpu.native, Condition::healthy);
    EXPECT_EQ(gpu.download(copy, 1)[0], 5);
  });
}

TEST(EmulatedGpu, RegisteredBuffersHoldNoDescriptor) {
  const auto descriptors = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), std::filesystem::directory_iterator());
  };
  run_emulated({}, {0, 1}, [&](GpuRank& gpu) {
    std::vector<void*> buffers(40);
    for (void*& buffer : buffers) buffer = gpu.driver.allocate_virtual(count * sizeof(int32_t));
    gpu.meet();
    const auto before = descriptors();
    gpu.meet();
    for (void* buffer : buffers) {
      ASSERT_OK(tutti_device_register("emulated", buffer, count * sizeof(int32_t)));
      sum(gpu, buffer);
      EXPECT_TRUE(eventually([&] { return probe().use_of(buffer).attachments == 1; }));
    }
    EXPECT_OK(tutti_stream_wait(gpu.stream));
    gpu.meet();
    EXPECT_LT(descriptors() - before, std::ssize(buffers) / 2);
    gpu.meet();
    for (void* buffer : buffers) {
      EXPECT_OK(tutti_mem_deregister(buffer));
      gpu.driver.release(buffer);
    }
  });
}

// Rank 1's send is under way when the group fails.
TEST(EmulatedGpu, NothingIsWrittenToABufferAfterItsCallHasFailed) {
  run_emulated({.settings = {"TUTTI_NET_PLUGIN=device"}, .hosts = {0, 1}}, {0, 1}, [](GpuRank& gpu) {
    constexpr size_t long_count = 12 << 20;
    gpu.share_arena(true);
    int32_t* data = gpu.upload(std::vector(long_count, gpu.rank));
    EXPECT_OK(gpu.rank == 0 ? tutti_recv(data, long_count, TUTTI_INT32, 1, gpu.world, gpu.stream)
                            : tutti_send(data, long_count, TUTTI_INT32, 0, gpu.world, gpu.stream));
    if (gpu.rank == 0) {
      EXPECT_TRUE(eventually([&] { return probe().use_of(data).landed_bytes != 0; }));
      EXPECT_OK(tutti_group_abort(gpu.world, nullptr));
    }
    tutti_stream_wait(gpu.stream);
    const std::vector<int32_t> at_the_end = gpu.download(data, long_count);
    gpu.meet();
    std::this_thread::sleep_for(30ms);
    EXPECT_TRUE(gpu.download(data, long_count) == at_the_end);
  });
}

TEST(EmulatedGpu, AGraphsBuffersAreUsedInPlaceForAsLongAsItLives) {
  run_emulated({.size = 3}, {0, 1, gpu_like_old_hip}, [](GpuRank& gpu) {
    void* buffer = gpu.allocate(count * sizeof(int32_t));
    MemoryUse& use = probe().use_of(buffer);
    void* graph = gpu.capture([&] { sum(gpu, buffer); });
    sum_and_check(gpu, buffer, [&] { gpu.driver.launch_graph(graph, gpu.native); });
    // Where nothing tells of a graph's end, its buffers are copied.
    EXPECT_EQ(use.peer_accesses != 0, gpu.rank != 2);
    gpu.destroy_graphs();
    EXPECT_TRUE(eventually([&] { return use.attachments == 0; }));
  });
}

TEST(EmulatedGpu, AQueuedCallKeepsTheViewsOfAGraphThatEnds) {
  run_emulated({}, {}, [](GpuRank& gpu) {
    void* buffer = gpu.allocate(count * sizeof(int32_t));
    gpu.capture([&] { sum(gpu, buffer); });
    sum_and_check(gpu, buffer, [&] {
      gpu.driver.set_condition(gpu.native, Condition::stalled);
      sum(gpu, buffer);
      gpu.destroy_graphs();
      std::this_thread::sleep_for(30ms);
      gpu.driver.set_condition(gpu.native, Condition::healthy);
    });
    EXPECT_TRUE(eventually([&] { return probe().use_of(buffer).attachments == 0; }));
  });
}

TEST(EmulatedGpu, APluginUsesAGraphsBuffersInPlaceForAsLongAsItLives) {
  for (const bool is_allowed : {true, false}) {
    run_emulated(
        {.settings = {"TUTTI_NET_PLUGIN=device", is_allowed ? "TUTTI_GPU_NET=1" : "TUTTI_GPU_NET=0"}, .hosts = {0, 1}},
        {}, [&](GpuRank& gpu) {
          void* buffer = gpu.allocate(count * sizeof(int32_t));
          MemoryUse& use = probe().use_of(buffer);
          void* graph = gpu.capture([&] {
            sum(gpu, buffer);
            EXPECT_OK(tutti_broadcast(buffer, buffer, count, TUTTI_INT32, 0, gpu.world, gpu.stream));
            EXPECT_OK(tutti_broadcast(buffer, buffer, count, TUTTI_INT32, 1, gpu.world, gpu.stream));
          });
          for (int replay = 0; replay < 2; ++replay)
            sum_and_check(gpu, buffer, [&] { gpu.driver.launch_graph(graph, gpu.native); });
          // Each replay sends twice the buffer's worth, but for short last slices.
          EXPECT_EQ(use.sent_bytes > 3 * count * sizeof(int32_t), is_allowed);
          EXPECT_EQ(use.landed_bytes > 0, is_allowed);
          EXPECT_EQ(use.flushed_bytes, use.landed_bytes);
          gpu.destroy_graphs();
          EXPECT_TRUE(eventually([&] { return use.registrations == 0; }));
        });
  }
}

TEST(EmulatedGpu, EveryKindIsRightWhereThePluginUsesBuffersInPlace) {
  run_emulated({.size = 3, .settings = {"TUTTI_NET_PLUGIN=device"}, .hosts = {0, 0, 1}}, {0, 1, 0}, [](GpuRank& gpu) {
    gpu.share_arena(true);
    expect_right(gpu, every_kind(gpu, 5003, gpu.rank == 0));
    expect_right(gpu, every_kind(gpu, 140003, gpu.rank == 1));
  });
}

TEST(EmulatedGpu, BuffersAndStreamsOfAnotherGpuAreRefused) {
  run_emulated({.size = 1}, {}, [](GpuRank& gpu) {
    ASSERT_OK(tutti_device_set("emulated", 1));
    void* foreign = gpu.driver.allocate(64);
    void* native = gpu.driver.create_stream();
    tutti_stream_t stream = nullptr;
    ASSERT_OK(tutti_stream_wrap("emulated", native, &stream));
    EXPECT_ERROR(tutti_all_reduce(foreign, foreign, 1, TUTTI_INT32, TUTTI_SUM, gpu.world, gpu.stream),
                 TUTTI_ERROR_ARGUMENT, "rank 0", "is on GPU 1", "stream is on emulated GPU 0");
    EXPECT_ERROR(tutti_barrier(gpu.world, stream), TUTTI_ERROR_ARGUMENT, "works on emulated GPU 0");
    EXPECT_OK(tutti_stream_destroy(stream));
    gpu.driver.destroy_stream(native);
    gpu.driver.release(foreign);
  });
}

}  // namespace
}  // namespace tutti::test
