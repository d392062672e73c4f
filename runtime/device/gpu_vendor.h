// What CUDA and HIP do in different ways: gpu_cuda*.cpp or gpu_hip.cpp. Failures are as in module_table.h.
#pragma once

#include <optional>
#include <string>

#include "device/gpu_runtime.h"
#include "device/module_table.h"

namespace tutti::device::vendor {

// Once, before anything else. Empty, or why no GPU can be used.
std::string start(int* device_count);

// These create no context on the device.
using Identity = decltype(Gpu::identity);
const char* identify(int ordinal, Identity* out);
bool has_virtual_memory(int ordinal);

// Makes a device current for the thread while it lives.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal);
  ~DeviceScope();
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

  const char* problem() const { return problem_; }

 private:
  const char* problem_ = nullptr;
  bool has_switched_ = false;
  [[maybe_unused]] int before_ = 0;
};

// These work on the current device.
const char* allocate_polled(size_t bytes, void** out);
Allocation locate(const void* address);
// The range is whole pages.
const char* export_dmabuf(void* pages, size_t bytes, int* descriptor);
// Of a stream that is not being captured. Unlike its handle, no other stream ever has it.
std::optional<uint64_t> id_of(GpuStream stream);

// Virtual memory, for the current device, which has this ordinal. False where the driver gives none.
bool allocate_virtual(int ordinal, size_t bytes, bool is_polled, void** out);
const char* import_virtual(int ordinal, int descriptor, size_t bytes, void** out);
const char* export_virtual(void* base, int* descriptor);
// Undoes either of the first two.
const char* unmap_virtual(void* base);

}  // namespace tutti::device::vendor
