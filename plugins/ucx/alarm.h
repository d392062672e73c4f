// A descriptor for one connection to sleep on. The worker's own is not enough: a thread that works on another
// connection may consume the event that the sleeper waits for, and then rings this instead.
#pragma once

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <cerrno>

#include "library.h"

namespace tutti::ucx {

class Alarm {
 public:
  explicit Alarm(int worker_fd)
      : either_(own(epoll_create1(EPOLL_CLOEXEC))),
        bell_(own(guarded_descriptor([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }))) {
    for (const int source : {worker_fd, bell_.get()}) {
      epoll_event event{.events = EPOLLIN};
      if (epoll_ctl(either_.get(), EPOLL_CTL_ADD, source, &event) != 0) fail();
    }
  }

  int fd() const { return either_.get(); }
  void ring() const { eventfd_write(bell_.get(), 1); }
  void silence() const {
    eventfd_t rings = 0;
    eventfd_read(bell_.get(), &rings);
  }

 private:
  static plugin::Descriptor own(int fd) {
    plugin::Descriptor owner(fd);
    if (!owner) fail();
    return owner;
  }

  [[noreturn]] static void fail() {
    throw Failure("cannot make a descriptor to sleep on: " + plugin::errno_text(errno) + ". Check `ulimit -n`");
  }

  plugin::Descriptor either_, bell_;
};

}  // namespace tutti::ucx
