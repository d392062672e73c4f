// GPUs and their memory. `backend` is "cuda" or "hip", and no context is needed. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_GPU_HPP
#define TUTTI_CPP_GPU_HPP

#include <optional>
#include <tutti/cpp/memory.hpp>

namespace tutti {
inline namespace v1 {

// The calling thread's current device, for programs that link no GPU runtime.
inline int current_device(const char* backend) {
  int device = TUTTI_NO_DEVICE;
  check(tutti_device_get(backend, &device));
  return device;
}
inline void set_current_device(const char* backend, int device) { check(tutti_device_set(backend, device)); }

// The device that holds the memory. The current one for pinned or managed memory, else empty.
inline std::optional<int> device_of(const char* backend, const void* memory) {
  int device = TUTTI_NO_DEVICE;
  check(tutti_device_of(backend, memory, &device));
  if (device == TUTTI_NO_DEVICE) return std::nullopt;
  return device;
}

// An array on the current device, which peers and network adapters use in place. The host cannot read it.
template <Item T>
class DeviceMemory {
 public:
  DeviceMemory(const char* backend, size_t count) : count_(count) {
    void* memory = nullptr;
    check(tutti_device_alloc(backend, &memory, detail::bytes_of<T>("DeviceMemory", count)));
    memory_ = decltype(memory_)(memory);
  }

  T* data() noexcept { return static_cast<T*>(memory_.get()); }
  const T* data() const noexcept { return static_cast<const T*>(memory_.get()); }
  size_t size() const noexcept { return data() ? count_ : 0; }

 private:
  detail::Owner<void*, tutti_mem_free> memory_;
  size_t count_;
};

}  // namespace v1
}  // namespace tutti

#endif
