// For containers that are made anew in every call. Their memory is kept for the next, so a warm call allocates nothing.
// Any thread may use it.
#pragma once

#include <memory_resource>
#include <vector>

namespace tutti {

// Never destroyed, since a program may exit with calls queued.
inline std::pmr::memory_resource& memory_pool() {
  static auto* const pool = new std::pmr::synchronized_pool_resource({.largest_required_pool_block = 4 << 20});
  return *pool;
}

template <typename T>
struct PoolAllocator {
  using value_type = T;

  PoolAllocator() = default;
  template <typename Other>
  explicit PoolAllocator(const PoolAllocator<Other>& /*other*/) {}

  T* allocate(size_t count) { return static_cast<T*>(memory_pool().allocate(count * sizeof(T), alignof(T))); }
  void deallocate(T* items, size_t count) { memory_pool().deallocate(items, count * sizeof(T), alignof(T)); }
  bool operator==(const PoolAllocator&) const = default;
};

template <typename T>
using PooledVector = std::vector<T, PoolAllocator<T>>;

}  // namespace tutti
