// Times how long a message queued on its way before its header came. LandingWatch misses that, although it is most of
// the time of a message that is only a few packets long, or that follows another flow's through a full link.
//
// The sender stamps long messages with its own clock. The least difference from the receiver's clock stands for a free
// way, so the two need not agree. Only time in which the receiver was waiting counts.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "support/clock.h"

namespace tutti::net {

class QueueWatch {
 public:
  static constexpr int stamp_bits = 24;
  static uint32_t stamp_at(Instant time) { return wrapped(time.time_since_epoch() / 1us); }

  // Short messages then cost no look at the clock.
  bool expects_stamps() const { return expects_stamps_; }

  // No message is arriving.
  void note_dry(Instant now) {
    if (!std::exchange(is_dry_, true)) dry_since_ = now;
    last_look_ = now;
    is_asleep_ = false;
  }
  // The next message will wake the receiver.
  void note_sleep() { is_asleep_ = true; }

  // One of these two for each header.
  void note_unstamped() { expects_stamps_ = is_dry_ = false; }
  Duration time_queued(uint32_t stamp, Instant now) {
    expects_stamps_ = true;
    const Instant due = now - delay_of(stamp, now);
    if (!std::exchange(is_dry_, false)) return {};
    return std::max((is_asleep_ ? now : last_look_) - std::max(due, dry_since_), Duration{});
  }

 private:
  // Clocks drift apart by less than one part in so many.
  static constexpr int drift = 1000;
  // Anything longer is a jump of a clock, or a shorter way whose difference has wrapped.
  static constexpr Duration longest_delay = 1s;

  static uint32_t wrapped(int64_t microseconds) { return static_cast<uint32_t>(microseconds) % (1U << stamp_bits); }

  Duration delay_of(uint32_t stamp, Instant now) {
    const uint32_t difference = wrapped(stamp_at(now) - stamp);
    const Duration delay = wrapped(difference - least_difference_) * 1us - (now - time_of_least_.value_or(now)) / drift;
    if (time_of_least_ && delay > Duration{} && delay < longest_delay) return delay;
    least_difference_ = difference;
    time_of_least_ = now;
    return {};
  }

  uint32_t least_difference_ = 0;
  std::optional<Instant> time_of_least_;
  Instant dry_since_{};
  Instant last_look_{};
  bool expects_stamps_ = false;
  bool is_dry_ = false;
  bool is_asleep_ = false;
};

}  // namespace tutti::net
