// CUDA's side of gpu_vendor.h, apart from virtual memory.
#include <atomic>
#include <cstring>
#include <iterator>

#include "device/gpu_cuda_driver.h"
#include "device/gpu_vendor.h"

namespace tutti::device::vendor {
namespace {

struct KnownDevice {
  CUdevice handle = 0;
  // Retained on first use, since a context costs hundreds of megabytes.
  std::atomic<CUcontext> primary_context = nullptr;
};
KnownDevice* devices = nullptr;  // Never freed: threads may call while the process exits.

// Gives the signatures of CUDA 12.0, which are those in `Driver`.
void* look_up(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  const GpuStatus status = cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableLegacyStream);
#else
  const GpuStatus status = cudaGetDriverEntryPoint(name, &function, cudaEnableLegacyStream);
#endif
  return problem_of(status) == nullptr ? function : nullptr;
}

// The name of one that is missing, or null.
const char* find_driver_functions() {
  const char* missing = nullptr;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(look_up(name));
    if (function == nullptr) missing = name;
  };
  find(driver.error_string, "cuGetErrorString");
  find(driver.device, "cuDeviceGet");
  find(driver.device_attribute, "cuDeviceGetAttribute");
  find(driver.device_uuid, "cuDeviceGetUuid");
  find(driver.retain_context, "cuDevicePrimaryCtxRetain");
  find(driver.current_device, "cuCtxGetDevice");
  find(driver.push_context, "cuCtxPushCurrent");
  find(driver.pop_context, "cuCtxPopCurrent");
  find(driver.pointer_attributes, "cuPointerGetAttributes");
  find(driver.export_range, "cuMemGetHandleForAddressRange");
  find(driver.address_range, "cuMemGetAddressRange");
  find(driver.granularity, "cuMemGetAllocationGranularity");
  find(driver.create_handle, "cuMemCreate");
  find(driver.retain_handle, "cuMemRetainAllocationHandle");
  find(driver.release_handle, "cuMemRelease");
  find(driver.handle_properties, "cuMemGetAllocationPropertiesFromHandle");
  find(driver.export_handle, "cuMemExportToShareableHandle");
  find(driver.import_handle, "cuMemImportFromShareableHandle");
  find(driver.reserve_addresses, "cuMemAddressReserve");
  find(driver.free_addresses, "cuMemAddressFree");
  find(driver.map, "cuMemMap");
  find(driver.unmap, "cuMemUnmap");
  find(driver.set_access, "cuMemSetAccess");
  return missing;
}

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

// The runtime has one error for a driver that is absent and one that is too old.
std::string explain(GpuStatus status) {
  const char* problem = problem_of(status);
  if (status == cudaErrorStubLibrary)
    return "the libcuda.so.1 on the loader's path is the toolkit's stub, not a driver";
  if (status != cudaErrorInsufficientDriver) return problem;
  int version = 0;
  if (problem_of(cudaDriverGetVersion(&version)) != nullptr || version == 0) {
    return "the NVIDIA driver is absent (libcuda.so.1 does not load)";
  }
  return "the NVIDIA driver is too old: it supports CUDA " + version_text(version) +
         ", and Tutti was built with CUDA " + version_text(CUDART_VERSION) +
         ". Update the driver, or build Tutti with an older toolkit";
}

const char* primary_context_of(KnownDevice& device, CUcontext* out) {
  // Relaxed: the handle is opaque, and threads that race here get the same one.
  *out = device.primary_context.load(std::memory_order_relaxed);
  if (*out != nullptr) return nullptr;
  if (const char* problem = driver_problem(driver.retain_context(out, device.handle))) return problem;
  device.primary_context.store(*out, std::memory_order_relaxed);
  return nullptr;
}

}  // namespace

std::string start(int* device_count) {
  if (const GpuStatus status = cudaGetDeviceCount(device_count); status != cudaSuccess) return explain(status);
  if (const char* missing = find_driver_functions()) {
    return std::string("the NVIDIA driver is too old: it lacks ") + missing + ". Update it";
  }
  devices = new KnownDevice[*device_count];
  for (int ordinal = 0; ordinal < *device_count; ++ordinal) {
    if (const char* problem = driver_problem(driver.device(&devices[ordinal].handle, ordinal))) return problem;
  }
  return {};
}

const char* identify(int ordinal, Identity* out) {
  CUuuid uuid{};  // It tells MIG instances apart, which the PCI address does not.
  if (const char* problem = driver_problem(driver.device_uuid(&uuid, devices[ordinal].handle))) return problem;
  std::memcpy(out->data(), uuid.bytes, sizeof uuid.bytes);
  return nullptr;
}

bool has_attribute(int ordinal, CUdevice_attribute attribute) {
  int value = 0;
  return driver.device_attribute(&value, attribute, devices[ordinal].handle) == CUDA_SUCCESS && value != 0;
}

bool has_virtual_memory(int ordinal) {
  return has_attribute(ordinal, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
         has_attribute(ordinal, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
}

// The runtime follows the driver's current context. Going back with cudaSetDevice would create a context on device 0
// for a thread that had none.
DeviceScope::DeviceScope(int ordinal) {
  CUdevice current = 0;
  if (driver.current_device(&current) == CUDA_SUCCESS && current == devices[ordinal].handle) return;
  CUcontext context = nullptr;
  problem_ = primary_context_of(devices[ordinal], &context);
  if (problem_ == nullptr) problem_ = driver_problem(driver.push_context(context));
  has_switched_ = problem_ == nullptr;
}

DeviceScope::~DeviceScope() {
  CUcontext popped = nullptr;
  if (has_switched_) driver.pop_context(&popped);
}

// Every access to a GPU's memory, a peer's too, goes through that GPU's L2 cache.
const char* allocate_polled(size_t bytes, void** out) { return problem_of(cudaMalloc(out, bytes)); }

Allocation locate(const void* address) {
  unsigned type = 0;
  unsigned is_managed = 0;
  CUdeviceptr view = 0;
  int ordinal = 0;
  CUdeviceptr base = 0;
  size_t bytes = 0;
  unsigned long long id = 0;
  unsigned is_plain = 0;
  CUpointer_attribute names[] = {
      CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
      CU_POINTER_ATTRIBUTE_DEVICE_POINTER,   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
      CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
      CU_POINTER_ATTRIBUTE_BUFFER_ID,        CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE};
  void* values[] = {&type, &is_managed, &view, &ordinal, &base, &bytes, &id, &is_plain};
  const auto pointer = reinterpret_cast<CUdeviceptr>(address);
  if (driver.pointer_attributes(std::size(names), names, values, pointer) != CUDA_SUCCESS) return {};
  if (is_managed != 0 || (type == CU_MEMORYTYPE_HOST && view == pointer)) return {.kind = Allocation::Kind::mapped};
  if (type != CU_MEMORYTYPE_DEVICE) return {};
  Allocation allocation{Allocation::Kind::device, ordinal, reinterpret_cast<std::byte*>(base), bytes, id};
  if (is_plain == 0) narrow_to_mapping(address, &allocation);
  return allocation;
}

const char* export_dmabuf(void* pages, size_t bytes, int* descriptor) {
  return driver_problem(driver.export_range(descriptor, reinterpret_cast<CUdeviceptr>(pages), bytes,
                                            CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0));
}

std::optional<uint64_t> id_of(GpuStream stream) {
  unsigned long long id = 0;
  if (problem_of(cudaStreamGetId(stream, &id)) != nullptr) return std::nullopt;
  return id;
}

}  // namespace tutti::device::vendor
