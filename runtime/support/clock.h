// Time that never runs backwards.
#pragma once

#include <chrono>
#include <ctime>

namespace tutti {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;
using Instant = Clock::time_point;
using namespace std::chrono_literals;

inline double to_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

inline timespec to_timespec(Duration duration) { return {.tv_sec = duration / 1s, .tv_nsec = (duration % 1s).count()}; }

// Adds up waiting time, leaving out long gaps between laps: a job that was suspended has not been waiting.
class Stopwatch {
 public:
  Duration lap() {
    const Instant now = Clock::now();
    if (running_) total_ += std::min<Duration>(now - last_, longest_lap);
    running_ = true;
    last_ = now;
    return total_;
  }
  void reset() {
    running_ = false;
    total_ = {};
  }

 private:
  static constexpr Duration longest_lap = 250ms;
  Instant last_;
  Duration total_{};
  bool running_ = false;
};

}  // namespace tutti
