// The bytes of stream 0 that were read but not yet consumed. One read can bring a frame with its whole payload, or
// several of them.
#pragma once

#include <cstring>
#include <memory>
#include <span>
#include <utility>

#include "wire.h"

namespace tutti::tcp {

// Payloads up to this size are shown in the inbox. Of a longer one, at most this much is copied twice.
constexpr size_t eager_bytes = 16 << 10;
static_assert(eager_bytes < min_striped_bytes);

class Inbox {
 public:
  const std::byte* data() const { return storage_->bytes + begin_; }
  size_t size() const { return end_ - begin_; }
  void consume(size_t bytes) { begin_ += bytes; }

  // The free space, after moving what is left to the front. Frame and payload of an eager message then fit.
  std::span<std::byte> make_room() {
    if (begin_ != 0) {
      std::memmove(storage_->bytes, data(), size());
      end_ -= std::exchange(begin_, 0);
    }
    return std::span(storage_->bytes).subspan(end_);
  }
  void fill(size_t bytes) { end_ += bytes; }

 private:
  struct alignas(64) Storage {
    std::byte padding[64 - sizeof(Frame)];  // Puts the first payload on a cache line.
    std::byte bytes[sizeof(Frame) + eager_bytes];
  };

  // Not zeroed, so that a connection with only small messages touches one page.
  std::unique_ptr<Storage> storage_{new Storage};
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace tutti::tcp
