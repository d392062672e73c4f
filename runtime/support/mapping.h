// The owner of a memory mapping. Pages cost memory only once they are touched.
#pragma once

#include <cstddef>
#include <utility>

#include "support/descriptor.h"

namespace tutti {

inline constexpr size_t cache_line_bytes = 64;

size_t page_bytes();

// Memory without a name in any file system: it ends with its last user, and the size of /dev/shm does not limit it.
Descriptor create_memory_file(const char* label, size_t bytes);
void resize_memory_file(const Descriptor& file, size_t bytes);

class Mapping {
 public:
  enum class Access { read, read_write };

  Mapping() = default;
  static Mapping anonymous(size_t bytes);
  // Fails where the file is too short, since touching the rest would raise SIGBUS.
  static Mapping shared(const Descriptor& file, size_t offset, size_t bytes, Access access);

  Mapping(Mapping&& other) noexcept : data_(std::exchange(other.data_, nullptr)), bytes_(other.bytes_) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  std::byte* data() const { return data_; }
  size_t bytes() const { return bytes_; }
  explicit operator bool() const { return data_ != nullptr; }

 private:
  Mapping(void* data, size_t bytes);

  std::byte* data_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace tutti
