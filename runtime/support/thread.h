// Starts the runtime's own threads.
#pragma once

#include <pthread.h>

#include <csignal>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>

#include "support/error.h"

namespace tutti {

// The thread blocks all signals, so that the application's handlers run on the application's threads.
// `body` must not throw, even when there is no memory.
template <typename Body>
std::jthread start_thread(const char* name, Body body) {
  struct BlockedSignals {
    sigset_t before{};
    BlockedSignals() {
      sigset_t all;
      sigfillset(&all);
      for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
      pthread_sigmask(SIG_BLOCK, &all, &before);
    }
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  } const blocked;
  try {
    return std::jthread([name, body = std::move(body)]() mutable {
      pthread_setname_np(pthread_self(), name);
      // After a dlopen, a thread's first use of a library's thread-local data allocates, and aborts if it cannot.
      [[maybe_unused]] thread_local volatile int first_use = std::uncaught_exceptions();
      body();
    });
  } catch (const std::system_error& error) {
    fail(TUTTI_ERROR_SYSTEM,
         "Cannot start the thread {}: {}. Check `ulimit -u`, and that `ulimit -v` and `ulimit -d` leave room for a "
         "stack of `ulimit -s`.",
         name, error.code().message());
  }
}

}  // namespace tutti
