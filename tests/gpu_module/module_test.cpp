#include <memory>

#include "module_fixture.h"

namespace tutti::test {
namespace {

TEST_F(GpuModule, OpensTheCurrentDevice) {
  EXPECT_EQ(gpus[2].ordinal, 2);
  EXPECT_EQ(gpus[2].multiprocessors, 102);
  EXPECT_NE(gpus[2].identity, gpus[1].identity);
  EXPECT_STREQ(gpus[1].pci_address.data(), "0000:3b:00.0");
  EXPECT_TRUE(gpus[1].has_virtual_memory);
  EXPECT_FALSE(gpus[2].has_virtual_memory);
  EXPECT_TRUE(gpus[0].orders_replays);
}

TEST_F(GpuModule, SetsUpDuringACaptureWithOneStreamAndOneLoad) {
  for (int round = 0; round < 2; ++round) {
    void* memory = nullptr;
    EXPECT_WORKS(table.load_kernels(gpus[1]));
    EXPECT_WORKS(table.allocate(gpus[1], 64, round == 0, &memory));
    EXPECT_EQ(table.locate(gpus[0], memory).ordinal, 1);
    EXPECT_WORKS(table.clear(gpus[1], memory, 64));
    EXPECT_WORKS(table.transfer(gpus[1], memory, &round, sizeof round));
    table.release(gpus[1], memory);
    EXPECT_WORKS(table.pin(gpus[1], &round, 4096, &memory));
  }
  EXPECT_EQ(cuda.streams_created, 1);
  EXPECT_EQ(cuda.submitted.size(), 1);
}

TEST_F(GpuModule, RefusesToWaitForACapturedStream) {
  bool is_idle = false;
  EXPECT_STREQ(table.is_idle(gpus[0], &captured, &is_idle), "the stream is being captured");
  EXPECT_STREQ(table.synchronize(gpus[0], &captured), "the stream is being captured");
  CUstream_st other;
  EXPECT_WORKS(table.is_idle(gpus[0], &other, &is_idle));
  EXPECT_TRUE(is_idle);
}

TEST_F(GpuModule, LaunchesOnTheGpuWithTheWholeArgument) {
  const kernels::gpu::Argument argument{.kernel = kernels::gpu::Kernel::local, .work = {.scalar = {nullptr, 77}}};
  EXPECT_WORKS(table.launch(gpus[2], &captured, 5, argument, nullptr));
  EXPECT_EQ(cuda.launch_device, 2);
  ASSERT_EQ(graph.nodes.size(), 1);
  EXPECT_EQ(graph.nodes.front().blocks, 5);
  EXPECT_EQ(cuda.launch_argument.work.scalar.bits, 77);
}

TEST_F(GpuModule, CallsAGraphHookAtTheEndAndNeverAfterAFailure) {
  int calls = 0;
  const auto count = [](void* user) { ++*static_cast<int*>(user); };
  CUstream_st stream;
  auto own_graph = std::make_unique<CUgraph_st>();
  cuda.begin_capture(&stream, own_graph.get());
  EXPECT_WORKS(table.on_graph_end(gpus[0], &stream, count, &calls));
  cuda.end_capture(&stream);
  EXPECT_EQ(calls, 0);
  own_graph.reset();
  EXPECT_EQ(calls, 1);

  EXPECT_NE(table.on_graph_end(gpus[0], &stream, count, &calls), nullptr);
  cuda.graph_takes_objects = false;
  EXPECT_NE(table.on_graph_end(gpus[0], &captured, count, &calls), nullptr);
  EXPECT_EQ(cuda.new_object.user, nullptr);
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace tutti::test
