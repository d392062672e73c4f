// Memory for a short-lived std::pmr container: on the stack while it is small, and from the heap beyond that.
#pragma once

#include <array>
#include <cstddef>
#include <memory_resource>

namespace tutti {

template <size_t Bytes>
class StackArena {
 public:
  std::pmr::memory_resource* resource() { return &resource_; }

 private:
  alignas(std::max_align_t) std::array<std::byte, Bytes> bytes_;
  std::pmr::monotonic_buffer_resource resource_{bytes_.data(), Bytes};
};

}  // namespace tutti
