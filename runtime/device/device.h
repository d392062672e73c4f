// One GPU, reached through its backend's module. Failures are thrown as device errors. Any thread may call but the
// proxy or the control thread, since a GPU runtime can block until a kernel ends that waits for them.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "device/module_table.h"

namespace tutti::device {

class Backend {
 public:
  // Opens libtutti-device-<name>.so once for the process, looking in `folders()` first.
  static const Backend& load(const std::string& name, const std::function<std::vector<std::string>()>& folders);

  void select(int ordinal) const;

  std::string name;
  const ModuleTable* table;
};

// Whether this process could hold GPU memory. It never turns false again.
extern std::atomic<bool> has_gpu;
// Relaxed: the flag carries no data.
inline bool may_have_gpu() { return has_gpu.load(std::memory_order_relaxed); }

class Device {
 public:
  // The thread's current device.
  explicit Device(const Backend& backend);

  bool operator==(const Device& other) const {
    return backend_ == other.backend_ && gpu_.ordinal == other.gpu_.ordinal;
  }
  const Gpu& gpu() const { return gpu_; }
  // Such as "cuda GPU 3".
  std::string name() const;

  void load_kernels() const;

  // These addresses are the device's, and the host must not follow them.
  std::byte* allocate(size_t bytes, bool is_polled) const;
  void release(void* memory) const { table().release(gpu_, memory); }
  void await_kernels() const { table().await_kernels(gpu_); }
  // The device's view of whole pages of host memory, which must never be unmapped.
  std::byte* pin(void* host, size_t bytes) const;
  void clear(void* memory, size_t bytes) const;
  void transfer(void* to, const void* from, size_t bytes) const;
  Allocation locate(const void* address) const { return table().locate(gpu_, address); }

  // The descriptors are as in module_table.h.
  int share(const Allocation& allocation, Share& out) const;
  std::byte* attach(const Share& share, int descriptor) const;
  void detach(const Share& share, void* view) const { table().detach(gpu_, share, view); }
  // The descriptor and the offset.
  std::optional<std::pair<int, uint64_t>> export_dmabuf(const Allocation& allocation) const;

  // Any thread may drop it.
  std::shared_ptr<Order> create_order() const;
  void launch(void* stream, uint32_t blocks, const kernels::gpu::Argument& argument, Order* order = nullptr) const;
  bool is_capturing(void* stream) const;
  uint64_t capture_id(void* stream) const;
  // Holds something for as long as the graph that the stream is capturing lives, or for good where there is no telling.
  template <typename... Held>
  void keep_with_graph(void* stream, Held... held) const {
    tie_to_graph(stream, std::make_shared<std::tuple<Held...>>(std::move(held)...));
  }
  bool is_idle(void* stream) const;
  void synchronize(void* stream) const;

 private:
  const ModuleTable& table() const { return *backend_->table; }
  void tie_to_graph(void* stream, std::shared_ptr<void> held) const;
  void check(const char* action, const char* problem) const;

  const Backend* backend_;
  Gpu gpu_;
};

}  // namespace tutti::device
