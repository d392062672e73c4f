// What CUDA and HIP do in different ways: gpu_cuda.cpp or gpu_hip.cpp. Failures are as in module_table.h.
#pragma once

#include <string>

#include "device/gpu_runtime.h"
#include "device/module_table.h"

namespace tutti::device::vendor {

// Once, before anything else. Empty, or why no GPU can be used.
std::string start(int* device_count);
// Fills in the identity and has_stream_waits of the GPU with this ordinal.
const char* describe(Gpu* gpu);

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
const char* wait_for_count(GpuStream stream, const uint32_t* word, uint32_t count);

}  // namespace tutti::device::vendor
