// A descriptor for one connection to sleep on. The worker's own is not enough: a thread that works on another
// connection may consume the event that the sleeper waits for, and then rings this instead.
#pragma once

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "library.h"

namespace tutti::ucx {

class Alarm {
 public:
  explicit Alarm(int worker_fd) : either_(epoll_create1(EPOLL_CLOEXEC)), bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    for (const int source : {worker_fd, bell_.fd}) {
      epoll_event event{.events = EPOLLIN};
      if (epoll_ctl(either_.fd, EPOLL_CTL_ADD, source, &event) != 0) fail();
    }
  }

  int fd() const { return either_.fd; }
  void ring() const { eventfd_write(bell_.fd, 1); }
  void silence() const {
    eventfd_t rings = 0;
    eventfd_read(bell_.fd, &rings);
  }

 private:
  struct Descriptor {
    explicit Descriptor(int opened) : fd(opened) {
      if (fd < 0) fail();
    }
    Descriptor(const Descriptor&) = delete;
    ~Descriptor() { close(fd); }
    int fd;
  };

  [[noreturn]] static void fail() {
    throw Failure("cannot make a descriptor to sleep on: " + std::generic_category().message(errno) +
                  ". Check `ulimit -n`");
  }

  Descriptor either_, bell_;
};

}  // namespace tutti::ucx
