// Owners of host memory and of registrations. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_MEMORY_HPP
#define TUTTI_CPP_MEMORY_HPP

#include <limits>
#include <string>
#include <tutti/cpp/buffers.hpp>
#include <tutti/cpp/owner.hpp>

namespace tutti {
inline namespace v1 {

namespace detail {

template <class T>
size_t bytes_of(const char* call, size_t count) {
  if (count > std::numeric_limits<size_t>::max() / sizeof(T))
    refuse(call, "the bytes of " + std::to_string(count) + " elements overflow size_t.");
  return count * sizeof(T);
}

}  // namespace detail

// An array from tutti_mem_alloc, which ranks on the same host read in place.
template <Item T>
class Memory {
 public:
  explicit Memory(size_t count) : count_(count) {
    void* memory = nullptr;
    if (count > 0) check(tutti_mem_alloc(&memory, detail::bytes_of<T>("Memory", count)));
    memory_ = decltype(memory_)(memory);
  }

  T* data() noexcept { return static_cast<T*>(memory_.get()); }
  const T* data() const noexcept { return static_cast<const T*>(memory_.get()); }
  size_t size() const noexcept { return data() ? count_ : 0; }
  T& operator[](size_t index) noexcept { return data()[index]; }
  const T& operator[](size_t index) const noexcept { return data()[index]; }
  T* begin() noexcept { return data(); }
  T* end() noexcept { return data() + size(); }
  const T* begin() const noexcept { return data(); }
  const T* end() const noexcept { return data() + size(); }

 private:
  detail::Owner<void*, tutti_mem_free> memory_;
  size_t count_;
};

// Keeps memory registered with network adapters. The memory must outlive it.
class Registration {
 public:
  explicit Registration(Output memory) {
    check(tutti_mem_register(memory.data, memory.count * tutti_type_size(memory.type)));
    memory_ = decltype(memory_)(memory.data);
  }
  // GPU memory, which peers then use in place too.
  Registration(const char* backend, Output memory) {
    check(tutti_device_register(backend, memory.data, memory.count * tutti_type_size(memory.type)));
    memory_ = decltype(memory_)(memory.data);
  }

 private:
  detail::Owner<void*, tutti_mem_deregister> memory_;
};

}  // namespace v1
}  // namespace tutti

#endif
