// HIP's side of gpu_vendor.h, from version 5.2 on.
#include <unistd.h>

#include <cerrno>

#include "device/gpu_vendor.h"

namespace tutti::device::vendor {
namespace {

// The runtime reports all of these as a lack of devices.
std::string explain(GpuStatus status) {
  const char* problem = problem_of(status);
  if (access("/dev/kfd", R_OK | W_OK) != 0) {
    return errno == ENOENT ? "the amdgpu driver is absent (there is no /dev/kfd)"
                           : "this user may not open /dev/kfd. Join the group that owns it";
  }
  return status == hipErrorInsufficientDriver ? "the amdgpu driver is too old for this HIP runtime. Update it"
                                              : problem;
}

hipMemoryType type_of(const hipPointerAttribute_t& attributes) {
#if GPU_HIP_IS_AT_LEAST(6, 0)
  return attributes.type;
#else
  return attributes.memoryType;
#endif
}

uint64_t buffer_id([[maybe_unused]] void* base) {
  uint64_t id = 0;
#if GPU_HIP_IS_AT_LEAST(6, 0)
  if (problem_of(hipPointerGetAttribute(&id, HIP_POINTER_ATTRIBUTE_BUFFER_ID, base)) != nullptr) id = 0;
#endif
  return id;
}

}  // namespace

std::string start(int* device_count) {
  const GpuStatus status = hipGetDeviceCount(device_count);
  return status == hipSuccess ? std::string() : explain(status);
}

// Some GPUs have no serial number to make a UUID from, and the partitions of one may share its PCI address.
const char* identify(int ordinal, Identity* out) {
  hipUUID uuid{};
  char pci_address[32] = {};
  if (const char* problem = problem_of(hipDeviceGetUuid(&uuid, ordinal))) return problem;
  if (const char* problem = problem_of(hipDeviceGetPCIBusId(pci_address, sizeof pci_address, ordinal))) {
    return problem;
  }
  for (size_t i = 0; i < out->size(); ++i) (*out)[i] = uuid.bytes[i] ^ pci_address[i];
  return nullptr;
}

DeviceScope::DeviceScope(int ordinal) : problem_(problem_of(hipGetDevice(&before_))) {
  if (problem_ != nullptr || before_ == ordinal) return;
  problem_ = problem_of(hipSetDevice(ordinal));
  has_switched_ = problem_ == nullptr;
}

DeviceScope::~DeviceScope() {
  if (has_switched_) problem_of(hipSetDevice(before_));
}

// Plain memory shows a peer's writes only from the next kernel on.
const char* allocate_polled(size_t bytes, void** out) {
#if defined(hipDeviceMallocUncached)
  return problem_of(hipExtMallocWithFlags(out, bytes, hipDeviceMallocUncached));
#else
  return problem_of(hipExtMallocWithFlags(out, bytes, hipDeviceMallocFinegrained));
#endif
}

Allocation locate(const void* address) {
  hipPointerAttribute_t attributes{};
  if (problem_of(hipPointerGetAttributes(&attributes, address)) != nullptr) return {};
  const hipMemoryType type = type_of(attributes);
  if (attributes.isManaged != 0 || (type == hipMemoryTypeHost && attributes.devicePointer == address)) {
    return {.kind = Allocation::Kind::mapped};
  }
  if (type != hipMemoryTypeDevice) return {};
  void* base = nullptr;
  size_t bytes = 0;
  if (problem_of(hipMemGetAddressRange(&base, &bytes, const_cast<void*>(address))) != nullptr) return {};
  return {Allocation::Kind::device, attributes.device, static_cast<std::byte*>(base), bytes, buffer_id(base)};
}

const char* export_dmabuf([[maybe_unused]] void* pages, [[maybe_unused]] size_t bytes,
                          [[maybe_unused]] int* descriptor) {
#if GPU_HIP_IS_AT_LEAST(7, 0)
  return problem_of(hipMemGetHandleForAddressRange(descriptor, pages, bytes, hipMemRangeHandleTypeDmaBufFd, 0));
#else
  return "this version of HIP exports no dma-buf";
#endif
}

// Most versions give a stream no id, so every ordered launch waits for the event.
std::optional<uint64_t> id_of(GpuStream) { return std::nullopt; }

// Memory is plain or uncached, and is shared by IPC.
constexpr const char* no_virtual_memory = "the HIP module has no virtual memory";
bool has_virtual_memory(int) { return false; }
bool allocate_virtual(int, size_t, bool, void**) { return false; }
const char* import_virtual(int, int, size_t, void**) { return no_virtual_memory; }
const char* export_virtual(void*, int*) { return no_virtual_memory; }
const char* unmap_virtual(void*) { return no_virtual_memory; }

}  // namespace tutti::device::vendor
