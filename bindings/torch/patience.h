// A time limit that a suspended job does not use up.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

namespace tutti::pytorch {

using Milliseconds = std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

// For a loop that asks at least every 50 ms. A limit of zero or less is none.
class Patience {
 public:
  explicit Patience(Milliseconds limit) : limit_(limit) {}

  bool has_run_out() {
    constexpr Milliseconds longest_lap(250);
    const Clock::time_point before = std::exchange(asked_, Clock::now());
    waited_ += std::min<Clock::duration>(asked_ - before, longest_lap);
    return limit_ > Milliseconds(0) && std::chrono::floor<Milliseconds>(waited_) >= limit_;
  }

  Clock::duration waited() const { return waited_; }

  // Between two looks at something for which Tutti has no wait.
  static Clock::duration pause_after(Clock::duration waited) {
    if (waited < std::chrono::microseconds(100)) return {};
    return std::min<Clock::duration>(waited / 16, Milliseconds(1));
  }

 private:
  Milliseconds limit_;
  Clock::time_point asked_ = Clock::now();
  Clock::duration waited_{};
};

}  // namespace tutti::pytorch
