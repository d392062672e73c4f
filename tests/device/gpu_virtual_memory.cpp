#include "gpu_virtual_memory.h"

#if defined(__HIP_PLATFORM_AMD__)

void* tutti::test::allocate_virtual(size_t /*bytes*/) { return nullptr; }
bool tutti::test::release_virtual(void* /*memory*/) { return false; }

#else

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

// Looked up, so that this library loads where there is no driver. None of these functions has a second version.
#define DRIVER(name) reinterpret_cast<decltype(&(name))>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))

namespace tutti::test {
namespace {

std::mutex mutex;
std::map<void*, size_t> lengths;

void must(CUresult result) {
  if (result == CUDA_SUCCESS) return;
  std::fprintf(stderr, "The CUDA driver failed with error %d\n", static_cast<int>(result));
  std::abort();
}

bool has(CUdevice_attribute attribute, int ordinal) {
  CUdevice device = 0;
  int value = 0;
  must(DRIVER(cuDeviceGet)(&device, ordinal));
  must(DRIVER(cuDeviceGetAttribute)(&value, attribute, device));
  return value != 0;
}

}  // namespace

void* allocate_virtual(size_t bytes) {
  int ordinal = 0;
  // Setting the device makes its context current.
  if (cudaGetDevice(&ordinal) != cudaSuccess || cudaSetDevice(ordinal) != cudaSuccess) return nullptr;
  if (!has(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, ordinal) ||
      !has(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, ordinal))
    return nullptr;
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  size_t granule = 0;
  must(DRIVER(cuMemGetAllocationGranularity)(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  bytes = (bytes + granule - 1) / granule * granule;

  CUmemGenericAllocationHandle handle = 0;
  CUdeviceptr address = 0;
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  must(DRIVER(cuMemCreate)(&handle, bytes, &properties, 0));
  must(DRIVER(cuMemAddressReserve)(&address, bytes, 0, 0, 0));
  must(DRIVER(cuMemMap)(address, bytes, 0, handle, 0));
  must(DRIVER(cuMemRelease)(handle));
  must(DRIVER(cuMemSetAccess)(address, bytes, &access, 1));
  void* memory = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  const std::lock_guard lock(mutex);
  lengths[memory] = bytes;
  return memory;
}

bool release_virtual(void* memory) {
  const std::lock_guard lock(mutex);
  const auto length = lengths.extract(memory);
  if (!length) return false;
  must(DRIVER(cuMemUnmap)(reinterpret_cast<CUdeviceptr>(memory), length.mapped()));
  must(DRIVER(cuMemAddressFree)(reinterpret_cast<CUdeviceptr>(memory), length.mapped()));
  return true;
}

}  // namespace tutti::test

#endif
