// Paces a thread that polls memory which a GPU writes. A GPU cannot wake a sleeper, so sleeps stay short.
//
// With two cores or more for each rank, the proxy first spins for up to a second while a call is queued or a graph
// exists. Otherwise a call can lose one of these sleeps at its start.
#pragma once

#include <sched.h>

#include <algorithm>
#include <thread>

#include "support/clock.h"

namespace tutti::device {

class Backoff {
 public:
  void note_progress() { stopwatch_.reset(); }
  // Since the last progress.
  Duration waited() { return stopwatch_.lap(); }

  // How long to sleep before the next look. Zero: only yield.
  Duration next_sleep() {
    const Duration time = waited();
    return time < yield_time ? 0ns : std::min<Duration>(time / 16, longest_sleep);
  }

  void pause() {
    if (const Duration time = next_sleep(); time > 0ns) return std::this_thread::sleep_for(time);
    sched_yield();
  }

 private:
  static constexpr Duration yield_time = 200us;
  static constexpr Duration longest_sleep = 500us;

  Stopwatch stopwatch_;
};

}  // namespace tutti::device
