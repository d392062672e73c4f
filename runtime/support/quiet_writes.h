// Keeps a write of Tutti's from ending the process with SIGPIPE or SIGXFSZ.
#pragma once

#include <pthread.h>

#include <cerrno>
#include <csignal>
#include <initializer_list>

namespace tutti {

// While one lives, this thread's writes fail with EPIPE or EFBIG instead. Handlers stay as they are, and errno is kept.
class QuietWrites {
 public:
  QuietWrites() noexcept {
    sigemptyset(&ours_);
    for (const int number : {SIGPIPE, SIGXFSZ}) sigaddset(&ours_, number);
    pthread_sigmask(SIG_BLOCK, &ours_, &before_);
    sigset_t pending;
    sigpending(&pending);
    for (const int number : {SIGPIPE, SIGXFSZ}) {
      if (sigismember(&pending, number) == 1) sigdelset(&ours_, number);
    }
  }

  ~QuietWrites() {
    const int number = errno;
    const timespec no_time{};
    while (sigtimedwait(&ours_, nullptr, &no_time) > 0) continue;
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
    errno = number;
  }

  QuietWrites(const QuietWrites&) = delete;
  QuietWrites& operator=(const QuietWrites&) = delete;

 private:
  sigset_t ours_{};  // Without those that were pending before, which are the program's.
  sigset_t before_{};
};

}  // namespace tutti
