// Lets threads sleep until another thread or process has news. It may live in shared memory, and zero bytes are its
// initial state.
//
// Ringing takes no fence, which would stall the sender of every small message. So a ring can miss a sleeper that is
// just lying down, and every sleep has a time limit. A sleeper checks for news after `listen` and before `sleep`.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>

#include "support/clock.h"

namespace tutti {

class Doorbell {
 public:
  void ring() {
    // Relaxed: the bell carries no data, and sleepers check for news themselves.
    if (listening_.load(std::memory_order_relaxed) != 0 && listening_.exchange(0, std::memory_order_relaxed) != 0) {
      syscall(SYS_futex, &listening_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
    }
  }

  // Sequentially consistent: the check for news that follows must not move before it.
  void listen() { listening_.store(1, std::memory_order_seq_cst); }

  void sleep(Duration limit) {
    const timespec time = to_timespec(limit);
    syscall(SYS_futex, &listening_, FUTEX_WAIT, 1, &time, nullptr, 0);
  }

  // For a condition that another thread of this process is sure to bring about.
  template <typename Condition>
  void wait_until(Condition holds) {
    for (Duration limit = 50us; !holds(); limit = std::min<Duration>(limit * 2, 10ms)) {
      listen();
      if (!holds()) sleep(limit);
    }
  }

 private:
  std::atomic<uint32_t> listening_{0};
};

inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// For a loop that polls one line. On an EPYC a pause took a sixth off an exchange of lines, and on a Skylake it takes a
// third of a hand-over.
#if defined(__x86_64__)
inline bool pauses_between_polls() { return __builtin_cpu_is("amd"); }
#else
inline bool pauses_between_polls() { return false; }
#endif
inline void pause_between_polls() {
  if (pauses_between_polls()) relax_cpu();
}
// They take a few microseconds.
inline int polls_of_a_short_wait() { return pauses_between_polls() ? 128 : 4096; }

}  // namespace tutti
