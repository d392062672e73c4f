// The owner of a file descriptor.
#pragma once

#include <unistd.h>

#include <string_view>
#include <utility>

#include "support/error.h"
#include "support/fork.h"

namespace tutti {

class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    Descriptor old(std::exchange(fd_, std::exchange(other.fd_, -1)));
    return *this;
  }
  ~Descriptor() {
    if (fd_ < 0) return;
    stop_hiding(fd_);
    ::close(fd_);
  }

  // Takes the result of a system call, and throws "Cannot <action>" if it failed.
  static Descriptor checked(int fd, std::string_view action) {
    if (fd < 0) fail_system(action);
    return Descriptor(fd);
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

}  // namespace tutti
