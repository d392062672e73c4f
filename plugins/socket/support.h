// What every part of the socket plugin uses. Failures are thrown, and plugin.cpp turns them into statuses.
#pragma once

#include <unistd.h>

#include <array>
#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace tutti::tcp {

// Becomes TUTTI_NET_ERROR.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Becomes TUTTI_NET_CLOSED.
struct PeerGone : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline std::string error_text(int error) {
  std::string text = std::generic_category().message(error);
  if (error == EMFILE) text += "; raise `ulimit -n` or lower TUTTI_SOCKET_STREAMS";
  return text;
}

inline bool would_block(int error) { return error == EAGAIN || error == EINTR; }

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) ::close(fd_);
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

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
