// The owner of a file descriptor, which is never 0, 1 or 2.
#pragma once

#include <unistd.h>

#include <string_view>
#include <utility>

#include "support/error.h"
#include "support/fork.h"
#include "support/standard_descriptors.h"

namespace tutti {

class Descriptor {
 public:
  Descriptor() = default;
  // The number may change, so use get() from here on.
  explicit Descriptor(int fd) : fd_(above_standard_descriptors(fd)) {}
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
    Descriptor owner(fd);
    if (!owner) fail_system(action);
    return owner;
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// Makes a system call that returns a new descriptor. Where it fails, the result is empty and errno says why.
template <typename Call>
Descriptor open_descriptor(const Call& call) {
  return Descriptor(guarded_descriptor(call));
}

}  // namespace tutti
