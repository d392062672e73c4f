#include <fcntl.h>
#include <unistd.h>

#include "module_fixture.h"

namespace tutti::test {
namespace {

using device::Allocation;
using Kind = MockCuda::Kind;
constexpr size_t granule = MockCuda::granule_bytes;

class GpuMemory : public GpuModule {
 protected:
  void TearDown() override {
    if (descriptor >= 0) close(descriptor);
    for (const auto& [ordinal, memory] : plain) table.release(gpus[ordinal], memory);
    GpuModule::TearDown();
  }

  std::byte* allocate(int ordinal, size_t bytes, bool is_polled = true) {
    void* memory = nullptr;
    EXPECT_WORKS(table.allocate(gpus[ordinal], bytes, is_polled, &memory));
    return static_cast<std::byte*>(memory);
  }
  // On GPU 0, as where the driver offers virtual memory and then refuses it.
  std::byte* allocate_plain() {
    cuda.failing_function = "cuMemCreate";
    plain.emplace_back(0, allocate(0, 10000));
    return plain.back().second;
  }
  const char* offer(const void* address) {
    return table.share(gpus[0], table.locate(gpus[0], address), &share, &descriptor);
  }
  const char* attach(int ordinal) { return table.attach(gpus[ordinal], share, descriptor, &view); }
  static MockCuda::Mapping& mapping_at(void* base) { return cuda.mappings.at(static_cast<std::byte*>(base)); }
  static void expect_nothing_held() {
    EXPECT_EQ(std::tuple(cuda.references(), cuda.mappings.size(), cuda.blocks.size()), std::tuple(0, 0, 0));
  }

  std::vector<std::pair<int, std::byte*>> plain;
  device::Share share{};
  int descriptor = -1;
  void* view = nullptr;
};

TEST_F(GpuMemory, LocatesEveryKind) {
  std::byte* base = cuda.add_block(1000, Kind::pooled, 2);
  const Allocation found = table.locate(gpus[0], base + 999);
  EXPECT_EQ(std::tuple(found.kind, found.ordinal, found.base, found.bytes, found.id, found.is_virtual),
            std::tuple(Allocation::Kind::device, 2, base, 1000, cuda.blocks.at(base).id, false));
  EXPECT_EQ(table.locate(gpus[0], base + 1000).kind, Allocation::Kind::foreign);
  EXPECT_EQ(table.locate(gpus[0], cuda.add_block(8, Kind::managed, 1)).kind, Allocation::Kind::mapped);
  EXPECT_EQ(table.locate(gpus[0], cuda.add_block(8, Kind::pinned, 1)).kind, Allocation::Kind::mapped);
}

TEST_F(GpuMemory, LocatesOnePhysicalAllocationOfAReservation) {
  std::byte* base = cuda.add_block(8 * granule, Kind::reservation, 0);
  cuda.map_granule(base, CU_MEM_HANDLE_TYPE_NONE);
  cuda.map_granule(base + granule, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  const Allocation first = table.locate(gpus[0], base + 5);
  const Allocation second = table.locate(gpus[0], base + granule + 5);
  EXPECT_EQ(std::tuple(first.base, first.bytes, first.is_virtual), std::tuple(base, granule, false));
  EXPECT_EQ(std::tuple(second.base, second.bytes, second.is_virtual), std::tuple(base + granule, granule, true));
  EXPECT_NE(first.id, second.id);
  EXPECT_EQ(table.locate(gpus[0], base + 2 * granule).kind, Allocation::Kind::foreign);
  EXPECT_EQ(cuda.references(), 2);

  cuda.map_granule(base + granule, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  EXPECT_NE(table.locate(gpus[0], base + granule).id, second.id);
}

TEST_F(GpuMemory, IsVirtualWhereItCanBeAndThenGoesWithoutAWait) {
  for (const int ordinal : {0, 1}) {
    std::byte* memory = allocate(ordinal, granule + 1);
    const Allocation found = table.locate(gpus[ordinal], memory + granule);
    EXPECT_EQ(std::tuple(found.base, found.bytes, found.is_virtual), std::tuple(memory, 2 * granule, true));
    EXPECT_EQ(mapping_at(memory).devices, std::set{ordinal});
    EXPECT_EQ(cuda.physicals.at(mapping_at(memory).handle).properties.allocFlags.gpuDirectRDMACapable, ordinal == 0);
    table.release(gpus[ordinal], memory);
  }
  EXPECT_EQ(cuda.device_waits, 0);
  std::byte* memory = allocate(2, 100);
  EXPECT_FALSE(table.locate(gpus[2], memory).is_virtual);
  table.release(gpus[2], memory);
  expect_nothing_held();
}

TEST_F(GpuMemory, AwaitsKernelsBesideACaptureAndWithoutMemory) {
  table.await_kernels(gpus[1]);
  EXPECT_EQ(cuda.device_waits, 1);
  expect_nothing_held();
  cuda.end_capture(&captured);
  cuda.failing_function = "cudaMalloc";
  table.await_kernels(gpus[1]);
  EXPECT_EQ(cuda.device_waits, 2);
}

TEST_F(GpuMemory, AProgramsBufferIsOpenToItsOtherGpus) {
  EXPECT_EQ(mapping_at(allocate(0, 100, false)).devices, (std::set{0, 1}));
}

TEST_F(GpuMemory, IsPlainWhereAnyStepOfAVirtualAllocationFails) {
  for (const char* function : {"cuMemCreate", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess"}) {
    SCOPED_TRACE(function);
    cuda.failing_function = function;
    std::byte* memory = allocate(0, 100);
    EXPECT_EQ(cuda.blocks.at(memory).kind, Kind::plain);
    table.release(gpus[0], memory);
    expect_nothing_held();
  }
}

TEST_F(GpuMemory, EachVirtualViewOutlastsTheOwnersAndTheDescriptor) {
  std::byte* memory = allocate(0, 100);
  const CUmemGenericAllocationHandle handle = mapping_at(memory).handle;
  EXPECT_WORKS(offer(memory));
  EXPECT_EQ(fcntl(descriptor, F_GETFD), FD_CLOEXEC);
  std::vector<std::pair<int, void*>> views;
  for (const int ordinal : {0, 1, 1}) {
    EXPECT_WORKS(attach(ordinal));
    views.emplace_back(ordinal, view);
  }
  close(std::exchange(descriptor, -1));
  table.release(gpus[0], memory);
  for (const auto& [ordinal, own] : views) {
    EXPECT_EQ(mapping_at(own).handle, handle);
    EXPECT_EQ(mapping_at(own).devices, std::set{ordinal});
    table.detach(gpus[ordinal], share, own);
  }
  expect_nothing_held();
  EXPECT_EQ(cuda.device_waits, 0);
}

TEST_F(GpuMemory, AFailedShareOrAttachHoldsNothing) {
  std::byte* memory = allocate(0, 100);
  cuda.failing_function = "cuMemExportToShareableHandle";
  EXPECT_NE(offer(memory), nullptr);
  EXPECT_EQ(descriptor, -1);
  cuda.failing_function.clear();
  EXPECT_WORKS(offer(memory));
  for (const char* function : {"cuMemImportFromShareableHandle", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess"}) {
    cuda.failing_function = function;
    EXPECT_NE(attach(1), nullptr) << function;
  }
  table.release(gpus[0], memory);
  expect_nothing_held();
}

TEST_F(GpuMemory, SharesAProgramsMemoryOnlyIfItIsVirtual) {
  std::byte* base = cuda.add_block(4 * granule, Kind::reservation, 0);
  cuda.map_granule(base, CU_MEM_HANDLE_TYPE_NONE);
  cuda.map_granule(base + granule, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  for (std::byte* other : {base, cuda.add_block(100, Kind::plain, 0), cuda.add_block(100, Kind::pooled, 0)}) {
    EXPECT_STREQ(offer(other), "the program could free it while a peer has it mapped");
  }
  EXPECT_WORKS(offer(base + granule + 64));
  in_another_process([&] {
    EXPECT_WORKS(attach(1));
    EXPECT_EQ(mapping_at(view).handle, mapping_at(base + granule).handle);
  });
}

TEST_F(GpuMemory, AttachesNothingWithoutPeerAccess) {
  for (std::byte* memory : std::vector{allocate(0, 100), allocate_plain()}) {
    if (descriptor >= 0) close(descriptor);
    EXPECT_WORKS(offer(memory));
    EXPECT_STREQ(attach(2), "the two GPUs have no peer access");
    in_another_process([&] { EXPECT_STREQ(attach(2), "the two GPUs have no peer access"); });
  }
}

TEST_F(GpuMemory, AttachesThatOfAHiddenGpu) {
  EXPECT_WORKS(offer(allocate(1, 100)));
  in_another_process([&] {
    cuda.visible_devices = 1;
    EXPECT_WORKS(attach(0));
  });
}

TEST_F(GpuMemory, PlainMemoryKeepsItsAddressInItsProcess) {
  std::byte* memory = allocate_plain();
  EXPECT_WORKS(offer(memory));
  EXPECT_EQ(descriptor, -1);
  for (const int ordinal : {0, 1, 1}) {
    EXPECT_WORKS(attach(ordinal));
    EXPECT_EQ(view, memory);
  }
  EXPECT_EQ(cuda.peer_access, (std::set{std::pair(1, 0)}));
}

TEST_F(GpuMemory, AForkedProcessOpensAHandleOnceOnEachDevice) {
  EXPECT_WORKS(offer(allocate_plain()));
  in_another_process([&] {
    EXPECT_WORKS(attach(1));
    void* on_other_gpu = view;
    EXPECT_WORKS(attach(0));
    EXPECT_WORKS(attach(0));
    table.detach(gpus[0], share, view);
    EXPECT_EQ(cuda.open_handles, (std::set{view, on_other_gpu}));
    table.detach(gpus[0], share, view);
    EXPECT_EQ(cuda.open_handles, std::set{on_other_gpu});
    EXPECT_WORKS(attach(0));
    EXPECT_EQ(cuda.open_handles.size(), 2);
  });
}

TEST_F(GpuMemory, OpensAHandleWhileClosingAnotherWaits) {
  EXPECT_WORKS(offer(allocate_plain()));
  const device::Share first = share;
  EXPECT_WORKS(offer(allocate_plain()));
  in_another_process([&] {
    alarm(20);
    void* first_view = nullptr;
    EXPECT_WORKS(table.attach(gpus[0], first, -1, &first_view));
    cuda.while_closing = [&] { EXPECT_WORKS(attach(0)); };
    table.detach(gpus[0], first, first_view);
    EXPECT_EQ(cuda.open_handles, std::set{view});
  });
}

TEST_F(GpuMemory, ExportsWholePagesThatAreMapped) {
  const auto exported = [&](const std::byte* address) {
    int dmabuf = -1;
    uint64_t offset = 0;
    EXPECT_WORKS(table.export_dmabuf(gpus[0], table.locate(gpus[0], address), &dmabuf, &offset));
    return std::tuple(reinterpret_cast<std::byte*>(cuda.exported_range.first), cuda.exported_range.second, offset);
  };
  const auto page_bytes = static_cast<size_t>(getpagesize());
  std::byte* base = cuda.add_block(page_bytes, Kind::plain, 0);
  EXPECT_EQ(exported(base), std::tuple(base - 512, 2 * page_bytes, 512));
  base = cuda.add_block(8 * granule, Kind::reservation, 0) + granule;
  cuda.map_granule(base, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  EXPECT_EQ(exported(base + 100), std::tuple(base, granule, 0));
}

}  // namespace
}  // namespace tutti::test
