// Wakes a thread that polls. Any thread may call. Once the program has closed the descriptor, whatever has taken its
// number is left alone.
#pragma once

#include <sys/eventfd.h>
#include <sys/stat.h>

#include "support/clock.h"
#include "support/descriptor.h"

namespace tutti {

class Event {
 public:
  // Closing wakes nobody, so a sleeper looks this often whether it has happened.
  static constexpr Duration longest_sleep = 2s;

  Event()
      : descriptor_(Descriptor::checked(guarded_descriptor([] { return eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC); }),
                                        "create an event")),
        identity_(identify()) {}

  const Descriptor& descriptor() const { return descriptor_; }
  int get() const { return descriptor_.get(); }
  bool was_closed() const { return identify() != identity_; }

  // False where it was closed.
  bool signal() const { return !was_closed() && eventfd_write(get(), 1) == 0; }
  void clear() const {
    eventfd_t signals = 0;
    if (!was_closed()) eventfd_read(get(), &signals);
  }

 private:
  // Events share one inode, which no file, pipe or socket has.
  std::pair<dev_t, ino_t> identify() const {
    struct stat facts {};
    fstat(get(), &facts);
    return {facts.st_dev, facts.st_ino};
  }

  Descriptor descriptor_;
  std::pair<dev_t, ino_t> identity_;
};

}  // namespace tutti
