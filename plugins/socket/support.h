// What every part of the socket plugin uses. Failures are thrown, and plugin.cpp turns them into statuses.
#pragma once

#include <array>
#include <cerrno>
#include <chrono>
#include <string>
#include <utility>

#include "../common/status.h"

namespace tutti::tcp {

using plugin::Descriptor;
using plugin::Failure;
using plugin::PeerGone;

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

inline std::string error_text(int error) {
  std::string text = plugin::errno_text(error);
  if (error == EMFILE)
    text += "; raise `ulimit -n`, name fewer interfaces in TUTTI_SOCKET_IFNAME or lower TUTTI_SOCKET_STREAMS";
  return text;
}

// The fault of this process, and so of no rail.
struct OutOfDescriptors : Failure {
  using Failure::Failure;
};

inline bool lacks_descriptors(int error) { return error == EMFILE || error == ENFILE; }

inline void throw_if_out_of_descriptors(int error) {
  if (lacks_descriptors(error)) throw OutOfDescriptors(error_text(error));
}

inline bool would_block(int error) { return error == EAGAIN || error == EINTR; }

// A queue that never allocates. Its user keeps it within its capacity.
template <typename T, size_t Capacity>
class Ring {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  T& operator[](size_t index) { return items_[(first_ + index) % Capacity]; }
  T& front() { return items_[first_]; }
  void push(const T& item) { (*this)[size_++] = item; }
  void pop() {
    first_ = (first_ + 1) % Capacity;
    --size_;
  }

 private:
  size_t first_ = 0;
  size_t size_ = 0;
  std::array<T, Capacity> items_{};
};

}  // namespace tutti::tcp
