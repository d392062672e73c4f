// When a rail counts as failed, and for how long it is then left alone. Each failure that follows soon doubles the
// time, so a rail that flaps, or passes only short packets, does little harm.
#pragma once

#include <algorithm>
#include <chrono>

namespace tutti::plugin {

// TCP has sent its bytes four times by then, and the traffic can still move within 3 s.
constexpr std::chrono::milliseconds longest_silence{1450};

class Rest {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Rest(Clock::duration first) : first_(first) {}

  Clock::duration left(Clock::time_point now) const { return now < end_ ? end_ - now : Clock::duration{}; }
  // During a rest it does nothing: another connection has met the same failure.
  void begin(Clock::time_point now) {
    if (now < end_) return;
    last_ = now > end_ + time_to_forgive ? first_ : std::clamp(2 * last_, first_, longest);
    end_ = now + last_;
  }
  void extend(Clock::time_point now, Clock::duration time) { end_ = std::max(end_, now + std::min(time, longest)); }

 private:
  static constexpr Clock::duration longest = std::chrono::minutes(2);
  static constexpr Clock::duration time_to_forgive = std::chrono::minutes(1);

  Clock::duration first_;
  Clock::duration last_{};
  Clock::time_point end_;
};

}  // namespace tutti::plugin
