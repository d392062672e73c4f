// CUDA's virtual memory. Each mapping has a reservation of its own, and holds one reference to its handle.
#include "device/gpu_cuda_driver.h"
#include "device/gpu_scope.h"

namespace tutti::device::vendor {
namespace {

using Handle = CUmemGenericAllocationHandle;
constexpr CUmemAllocationHandleType by_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUmemLocation location_of(int ordinal) {
  CUmemLocation location{};
  location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  location.id = ordinal;
  return location;
}

CUresult grant_access(int ordinal, CUdeviceptr base, size_t bytes) {
  const CUmemAccessDesc access{location_of(ordinal), CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  return driver.set_access(base, bytes, &access, 1);
}

// Takes over the reference to the handle, also when it fails.
CUresult map(int ordinal, Handle handle, size_t bytes, size_t alignment, void** out) {
  CUdeviceptr base = 0;
  CUresult result = driver.reserve_addresses(&base, bytes, alignment, 0, 0);
  if (result == CUDA_SUCCESS) {
    result = driver.map(base, bytes, 0, handle, 0);
    if (result == CUDA_SUCCESS) {
      result = grant_access(ordinal, base, bytes);
      if (result != CUDA_SUCCESS) driver.unmap(base, bytes);
    }
    if (result != CUDA_SUCCESS) driver.free_addresses(base, bytes);
  }
  if (result == CUDA_SUCCESS) {
    *out = reinterpret_cast<void*>(base);
  } else {
    driver.release_handle(handle);
  }
  return result;
}

// Virtual memory ignores cudaDeviceEnablePeerAccess, on which a program may rely for its own copies between GPUs.
void open_to_peers(int ordinal, void* memory, size_t bytes) {
  int count = 0;
  problem_of(cudaGetDeviceCount(&count));
  for (int peer = 0; peer < count; ++peer) {
    int has_link = 0;
    if (peer != ordinal) problem_of(cudaDeviceCanAccessPeer(&has_link, peer, ordinal));
    if (has_link != 0) grant_access(peer, reinterpret_cast<CUdeviceptr>(memory), bytes);
  }
}

}  // namespace

bool allocate_virtual(int ordinal, size_t bytes, bool is_polled, void** out) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = by_descriptor;
  properties.location = location_of(ordinal);
  properties.allocFlags.gpuDirectRDMACapable =
      has_attribute(ordinal, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED) ? 1 : 0;
  size_t granule_bytes = 0;
  if (driver.granularity(&granule_bytes, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED) != CUDA_SUCCESS) {
    return false;
  }
  const size_t whole_bytes = (bytes + granule_bytes - 1) / granule_bytes * granule_bytes;
  Handle handle = 0;
  if (driver.create_handle(&handle, whole_bytes, &properties, 0) != CUDA_SUCCESS) return false;
  if (map(ordinal, handle, whole_bytes, granule_bytes, out) != CUDA_SUCCESS) return false;
  if (!is_polled) open_to_peers(ordinal, *out, whole_bytes);
  return true;
}

const char* export_virtual(void* base, int* descriptor) {
  Handle handle = 0;
  if (const char* problem = driver_problem(driver.retain_handle(&handle, base))) return problem;
  const CUresult result = driver.export_handle(descriptor, handle, by_descriptor, 0);
  driver.release_handle(handle);
  return driver_problem(result);
}

const char* import_virtual(int ordinal, int descriptor, size_t bytes, void** out) {
  Handle handle = 0;
  const CUresult result = driver.import_handle(&handle, reinterpret_cast<void*>(intptr_t{descriptor}), by_descriptor);
  return driver_problem(result != CUDA_SUCCESS ? result : map(ordinal, handle, bytes, 0, out));
}

const char* unmap_virtual(void* base) {
  const auto address = reinterpret_cast<CUdeviceptr>(base);
  size_t bytes = 0;
  Handle handle = 0;
  if (const char* problem = driver_problem(driver.address_range(nullptr, &bytes, address))) return problem;
  if (const char* problem = driver_problem(driver.retain_handle(&handle, base))) return problem;
  driver.release_handle(handle);
  if (const char* problem = driver_problem(driver.unmap(address, bytes))) return problem;
  driver.release_handle(handle);  // The mapping's own reference.
  return driver_problem(driver.free_addresses(address, bytes));
}

void narrow_to_mapping(const void* address, Allocation* allocation) {
  const RelaxedCaptureMode relaxed;
  Handle handle = 0;
  if (driver.retain_handle(&handle, const_cast<void*>(address)) != CUDA_SUCCESS) return;
  CUmemAllocationProp properties{};
  const bool is_described = driver.handle_properties(&properties, handle) == CUDA_SUCCESS;
  driver.release_handle(handle);

  const auto pointer = reinterpret_cast<CUdeviceptr>(address);
  CUdeviceptr base = 0;
  size_t bytes = 0;
  if (driver.address_range(&base, &bytes, pointer) != CUDA_SUCCESS) return;
  allocation->base = reinterpret_cast<std::byte*>(base);
  allocation->bytes = bytes;
  allocation->is_virtual = is_described && properties.location.type == CU_MEM_LOCATION_TYPE_DEVICE &&
                           (properties.requestedHandleTypes & by_descriptor) != 0;

  // The buffer's id may be that of the reservation, which outlives what is mapped there.
  unsigned long long physical_id = 0;
  CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID;
  void* value = &physical_id;
  driver.pointer_attributes(1, &name, &value, pointer);
  allocation->id = uint64_t{1} << 63 | (allocation->id << 32 ^ physical_id);
}

}  // namespace tutti::device::vendor
