#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>

#include "device/module_table.h"
#include "mock_cuda.h"

extern "C" const tutti::device::ModuleTable tutti_device_module;

namespace tutti::test {
namespace {

using device::Allocation;
using device::Gpu;
using device::Share;
using Kind = MockCuda::Kind;

const device::ModuleTable& table = tutti_device_module;

#define EXPECT_WORKS(call) EXPECT_STREQ((call), nullptr)

// Each test runs during a capture in the global mode, on a thread with no context, and must leave both as they were.
class GpuModule : public testing::Test {
 protected:
  void SetUp() override {
    for (int ordinal = 0; ordinal < 3; ++ordinal) {
      EXPECT_WORKS(table.select(ordinal));
      EXPECT_WORKS(table.open(&gpus[ordinal]));
    }
    cuda = {.captured_stream = &stream};
  }
  void TearDown() override {
    EXPECT_FALSE(cuda.is_capture_ruined);
    EXPECT_FALSE(cuda.is_mode_relaxed);
    EXPECT_TRUE(cuda.contexts.empty());
  }

  Share shared(Kind kind) {
    base = cuda.add_block(10000, kind, 0);
    Share share{};
    EXPECT_WORKS(table.share(gpus[0], table.locate(gpus[0], base), &share));
    return share;
  }

  // Its failures fail the test.
  template <class Body>
  static void in_another_process(Body body) {
    EXPECT_EXIT((body(), std::_Exit(HasFailure() || cuda.is_capture_ruined)), testing::ExitedWithCode(0), "");
  }

  Gpu gpus[3];
  int stream = 0;
  std::byte* base = nullptr;
  void* view = nullptr;
};

TEST_F(GpuModule, OpensTheCurrentDevice) {
  EXPECT_EQ(gpus[2].ordinal, 2);
  EXPECT_EQ(gpus[2].multiprocessors, 102);
  EXPECT_NE(gpus[2].identity, gpus[1].identity);
}

TEST_F(GpuModule, SetsUpDuringACaptureWithOneStreamAndOneLoad) {
  for (int round = 0; round < 2; ++round) {
    EXPECT_WORKS(table.load_kernels(gpus[1]));
    EXPECT_WORKS(table.allocate(gpus[1], 64, round == 0, &view));
    EXPECT_EQ(table.locate(gpus[0], view).ordinal, 1);
    EXPECT_WORKS(table.clear(gpus[1], view, 64));
    EXPECT_WORKS(table.transfer(gpus[1], view, &round, sizeof round));
    table.release(gpus[1], view);
    EXPECT_WORKS(table.pin(gpus[1], &round, 4096, &view));
  }
  EXPECT_EQ(cuda.streams_created, 1);
  EXPECT_EQ(cuda.launches, 1);
}

TEST_F(GpuModule, RefusesToWaitForACapturedStream) {
  bool is_idle = false;
  EXPECT_STREQ(table.is_idle(gpus[0], &stream, &is_idle), "the stream is being captured");
  EXPECT_STREQ(table.synchronize(gpus[0], &stream), "the stream is being captured");
  int other = 0;
  EXPECT_WORKS(table.is_idle(gpus[0], &other, &is_idle));
  EXPECT_TRUE(is_idle);
}

TEST_F(GpuModule, LocatesEveryKindOfMemory) {
  base = cuda.add_block(1000, Kind::pooled, 2);
  const Allocation found = table.locate(gpus[0], base + 999);
  EXPECT_EQ(std::tuple(found.kind, found.ordinal, found.base, found.bytes, found.id),
            std::tuple(Allocation::Kind::device, 2, base, size_t{1000}, uint64_t{1}));
  EXPECT_EQ(table.locate(gpus[0], base + 1000).kind, Allocation::Kind::foreign);
  EXPECT_EQ(table.locate(gpus[0], cuda.add_block(8, Kind::managed, 1)).kind, Allocation::Kind::mapped);
  EXPECT_EQ(table.locate(gpus[0], cuda.add_block(8, Kind::pinned, 1)).kind, Allocation::Kind::mapped);
}

TEST_F(GpuModule, LaunchesOnTheGpuWithTheWholeArgument) {
  const kernels::gpu::FusedCall call{.rank = 3, .scalar = {nullptr, 77}};
  EXPECT_WORKS(table.launch(gpus[2], &stream, kernels::gpu::Kernel::fused, 5, &call));
  EXPECT_EQ(cuda.launch_device, 2);
  EXPECT_EQ(cuda.launch_blocks, 5);
  EXPECT_EQ(cuda.launch_argument.kernel, kernels::gpu::Kernel::fused);
  EXPECT_EQ(cuda.launch_argument.call.rank, 3);
  EXPECT_EQ(cuda.launch_argument.call.scalar.bits, 77);
}

TEST_F(GpuModule, MemoryWithoutAHandleServesItsOwnGpuAlone) {
  const Share share = shared(Kind::pooled);
  EXPECT_WORKS(table.attach(gpus[0], share, &view));
  EXPECT_EQ(view, base);
  EXPECT_NE(table.attach(gpus[1], share, &view), nullptr);
  in_another_process([&] { EXPECT_NE(table.attach(gpus[0], share, &view), nullptr); });
}

TEST_F(GpuModule, AnotherGpuOfTheProcessNeedsPeerAccess) {
  const Share share = shared(Kind::plain);
  EXPECT_WORKS(table.attach(gpus[1], share, &view));
  EXPECT_WORKS(table.attach(gpus[1], share, &view));
  EXPECT_EQ(view, base);
  EXPECT_STREQ(table.attach(gpus[2], share, &view), "the two GPUs have no peer access");
  EXPECT_EQ(cuda.peer_access, (std::set{std::pair(1, 0)}));
}

TEST_F(GpuModule, AForkedProcessOpensAHandleOnceOnEachDevice) {
  const Share share = shared(Kind::plain);
  in_another_process([&] {
    void* on_other_gpu = nullptr;
    EXPECT_WORKS(table.attach(gpus[0], share, &view));
    EXPECT_WORKS(table.attach(gpus[0], share, &view));
    EXPECT_WORKS(table.attach(gpus[1], share, &on_other_gpu));
    table.detach(gpus[0], share, view);
    EXPECT_EQ(cuda.open_handles, (std::set{view, on_other_gpu}));
    table.detach(gpus[0], share, view);
    EXPECT_EQ(cuda.open_handles, std::set{on_other_gpu});
    EXPECT_WORKS(table.attach(gpus[0], share, &view));
    EXPECT_EQ(cuda.open_handles.size(), 2);
  });
}

TEST_F(GpuModule, ExportsWholePages) {
  const auto page_bytes = static_cast<size_t>(getpagesize());
  base = cuda.add_block(page_bytes, Kind::plain, 0);
  int descriptor = -1;
  uint64_t offset = 0;
  EXPECT_WORKS(table.export_dmabuf(gpus[0], table.locate(gpus[0], base), &descriptor, &offset));
  EXPECT_EQ(offset, 512);
  EXPECT_EQ(cuda.exported_range.first, reinterpret_cast<uintptr_t>(base) - 512);
  EXPECT_EQ(cuda.exported_range.second, 2 * page_bytes);
}

TEST_F(GpuModule, CallsAGraphHookAtTheEndAndNeverAfterAFailure) {
  int calls = 0;
  const auto count = [](void* user) { ++*static_cast<int*>(user); };
  EXPECT_WORKS(table.on_graph_end(gpus[0], &stream, count, &calls));
  EXPECT_EQ(calls, 0);
  cuda.user_object.value().destroy(cuda.user_object.value().user);
  EXPECT_EQ(calls, 1);

  EXPECT_NE(table.on_graph_end(gpus[0], &calls, count, &calls), nullptr);
  cuda.graph_takes_objects = false;
  EXPECT_NE(table.on_graph_end(gpus[0], &stream, count, &calls), nullptr);
  EXPECT_FALSE(cuda.user_object.has_value());
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace tutti::test
