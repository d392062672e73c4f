// Spares the thread that made an object the locked instructions of sharing it. One of those after a message waits until
// the message has left the core, which took half of an 8-byte exchange.
//
// The home thread stores a flag and then loads another with no fence between. Any other thread pays for both: between
// its own store and load, it has the kernel put a fence into every running thread of the process.
#pragma once

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <thread>

#include "support/clock.h"

namespace tutti {

using ThreadId = const void*;
[[gnu::always_inline]] inline ThreadId this_thread_id() { return __builtin_thread_pointer(); }

// This thread, or none where the kernel has no such fences.
inline ThreadId offer_as_home() {
  static const bool has_fences = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0) == 0;
  return has_fences ? this_thread_id() : nullptr;
}

// A filter that the program installs later may refuse the call. No store stays in a core for a millisecond.
inline void fence_home_threads() {
  if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0) != 0) std::this_thread::sleep_for(1ms);
}

// A mutex that costs its home thread two plain stores, once no other has taken it for a while.
class HomeMutex {
 public:
  [[gnu::always_inline]] void lock() {
    if (this_thread_id() == home_) [[likely]] {
      // Relaxed: see above. Only this thread makes the mutex its own, and it has then held the real one.
      is_home_inside_.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
      if (is_homes_own_.load(std::memory_order_relaxed)) [[likely]]
        return;
      is_home_inside_.store(false, std::memory_order_release);
    }
    mutex_.lock();
    settle_with_home();
  }

  bool try_lock() {
    if (is_home_inside_.load(std::memory_order_relaxed) || !mutex_.try_lock()) return false;
    settle_with_home();
    return true;
  }

  [[gnu::always_inline]] void unlock() {
    if (holds_real_one_) [[unlikely]] {
      holds_real_one_ = false;
      return mutex_.unlock();
    }
    // Release: pairs with the acquire in settle_with_home().
    is_home_inside_.store(false, std::memory_order_release);
  }

 private:
  // Enough that taking it back, at some microseconds, adds little to any pattern of use.
  static constexpr int locks_to_earn_it = 256;

  [[gnu::noinline]] void settle_with_home() {
    const bool is_home = this_thread_id() == home_;
    locks_by_home_ = is_home ? locks_by_home_ + 1 : 0;
    if (is_homes_own_.exchange(locks_by_home_ >= locks_to_earn_it)) {
      fence_home_threads();
      while (is_home_inside_.load(std::memory_order_acquire)) std::this_thread::sleep_for(10us);
    }
    holds_real_one_ = true;
  }

  const ThreadId home_ = offer_as_home();
  std::atomic<bool> is_home_inside_{false};
  std::atomic<bool> is_homes_own_{false};
  bool holds_real_one_ = false;
  int locks_by_home_ = 0;
  std::mutex mutex_;
};

}  // namespace tutti
