// Working buffers of one size, shared by all of a rank's groups. Any thread may borrow. The pool outlives its leases.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "support/mapping.h"

namespace tutti {

class BufferPool {
  struct GiveBack {
    BufferPool* pool;
    void operator()(std::byte* buffer) const {
      const std::lock_guard lock(pool->mutex_);
      pool->idle_.push_back(buffer);
    }
  };

 public:
  using Lease = std::unique_ptr<std::byte, GiveBack>;

  explicit BufferPool(size_t buffer_bytes) : buffer_bytes_(buffer_bytes) {}

  size_t buffer_bytes() const { return buffer_bytes_; }

  // Gives the buffer that came back last, which is the likeliest to be in cache.
  Lease borrow() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) {
      idle_.reserve(buffers_.size() + 1);  // So that giving back never allocates.
      buffers_.push_back(Mapping::anonymous(buffer_bytes_));
      return {buffers_.back().data(), {this}};
    }
    std::byte* buffer = idle_.back();
    idle_.pop_back();
    return {buffer, {this}};
  }

 private:
  size_t buffer_bytes_;
  std::mutex mutex_;
  std::vector<Mapping> buffers_;
  std::vector<std::byte*> idle_;
};

}  // namespace tutti
