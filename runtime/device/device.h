// One GPU, reached through its backend's module. Failures are thrown as device errors. Any of the application's threads
// may call; the progress thread must not, since a GPU runtime can block until a kernel ends that waits for that thread.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "device/module_table.h"

namespace tutti::device {

// Holds an address of the device, which the host must not follow.
using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

class Device {
 public:
  // Opens libtutti-device-<backend>.so, looking in `folders` first, and takes the thread's current device.
  Device(std::string backend, std::span<const std::string> folders);

  const std::string& backend() const { return backend_; }
  uint32_t blocks() const { return gpu_.blocks; }

  void load_kernel() const;

  // Filled with zeros.
  Memory allocate(size_t bytes) const;
  // The device's view of whole pages of host memory, which must outlive it.
  Memory pin(void* host, size_t bytes) const;
  bool can_reach(const void* address) const { return table_->can_reach(gpu_, address); }

  void launch(void* stream, kernels::gpu::Launch launch) const;
  bool is_capturing(void* stream) const;
  bool is_idle(void* stream) const;
  void synchronize(void* stream) const;

 private:
  void check(const char* action, const char* problem) const;

  std::string backend_;
  const ModuleTable* table_;
  Gpu gpu_;
};

}  // namespace tutti::device
