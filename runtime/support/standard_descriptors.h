// Keeps new descriptors off 0, 1 and 2. A program may have closed those and still print, and its lines would then land
// in a socket or in shared memory. The plugins use this header too, so it includes nothing of the runtime.
//
// If the program closes all descriptors after init, the files that it opens next stay untouched, as long as its numbers
// stay below Tutti's. That does not cover the descriptors of MPI, UCX or a driver.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace tutti {

// Puts a placeholder on each closed standard descriptor. Reading and writing it fail as before, and exec closes it.
// Call this before whatever opens descriptors, other libraries included. Any thread may; errno is kept.
// Placeholders stay, since another thread or a plugin may be about to open a file.
inline void reserve_standard_descriptors() noexcept {
  const int number = errno;
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) >= 0) continue;
    const int placeholder = open("/dev/null", O_PATH | O_CLOEXEC);
    if (placeholder > STDERR_FILENO) close(placeholder);
  }
  errno = number;
}

// The same file under a number above 2, or -1 with errno set. Where the number changes, the old one gets closed.
// It is a high one if any is free: a program that closes all descriptors gets the lowest for its next files, and Tutti
// would take those for its own.
inline int above_standard_descriptors(int fd) noexcept {
  constexpr rlim_t first_high = 1024;
  if (fd < 0 || fd >= static_cast<int>(first_high)) return fd;
  const int number = errno;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const int first = static_cast<int>(std::clamp<rlim_t>(limit.rlim_cur / 2, STDERR_FILENO + 1, first_high));
  if (fd >= first) return fd;
  int moved = fcntl(fd, F_DUPFD_CLOEXEC, first);
  if (moved < 0) moved = fd > STDERR_FILENO ? fd : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (moved != fd) close(fd);
  errno = moved < 0 ? EMFILE : number;
  return moved;
}

// Makes a system call that returns a new descriptor, so that not even another thread's print can reach it.
template <typename Call>
int guarded_descriptor(const Call& call) {
  reserve_standard_descriptors();
  return above_standard_descriptors(call());
}

// The one owner of a file descriptor. It is never 0, 1 or 2, and a negative number stands for none.
template <auto close_descriptor = ::close>
class DescriptorOwner {
 public:
  DescriptorOwner() = default;
  // The number may change, so use get() from here on.
  explicit DescriptorOwner(int fd) : fd_(above_standard_descriptors(fd)) {}
  DescriptorOwner(DescriptorOwner&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  DescriptorOwner& operator=(DescriptorOwner other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~DescriptorOwner() {
    if (fd_ >= 0) close_descriptor(fd_);
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

}  // namespace tutti
