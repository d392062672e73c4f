// Times how long a message queued on its way before its header came. LandingWatch misses that, although it is most of
// the time of a message that is only a few packets long, or that follows another flow's through a full link.
//
// The sender puts the time of its own clock into long messages. The least difference from the receiver's clock stands
// for a free way, so the two need not agree. Only time in which the receiver was waiting counts.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "link/net/landing_watch.h"

namespace tutti::net {

class QueueWatch {
 public:
  static constexpr int send_time_bits = 24;
  static uint32_t send_time_at(Instant time) { return wrapped(time.time_since_epoch() / 1us); }

  // Short messages then cost no look at the clock.
  bool expects_send_times() const { return expects_send_times_; }

  // No message is arriving.
  void note_dry(Instant now) {
    if (!std::exchange(is_dry_, true)) dry_since_ = now;
    last_look_ = now;
    is_asleep_ = false;
  }
  // The next message will wake the receiver.
  void note_sleep() { is_asleep_ = true; }

  // One of these two for each header.
  void note_short_message() { expects_send_times_ = is_dry_ = false; }
  Duration time_queued(uint32_t send_time, Instant now) {
    expects_send_times_ = true;
    const Instant due = now - delay_of(send_time, now);
    if (!std::exchange(is_dry_, false)) return {};
    // A receiver that wakes later than any sleep lasts has lost its core.
    const bool was_woken = is_asleep_ && now - last_look_ <= LandingWatch::longest_gap;
    return std::max((was_woken ? now : last_look_) - std::max(due, dry_since_), Duration{});
  }

 private:
  // Clocks drift apart by less than one part in so many.
  static constexpr int drift = 1000;
  // Anything longer is a jump of a clock, or a shorter way whose difference has wrapped.
  static constexpr Duration longest_delay = 1s;
  // A least difference that no later message comes near was one of those too.
  static constexpr Duration lifetime_of_least = 5s;

  static uint32_t wrapped(int64_t microseconds) { return static_cast<uint32_t>(microseconds) % (1U << send_time_bits); }

  Duration delay_of(uint32_t send_time, Instant now) {
    const uint32_t difference = wrapped(send_time_at(now) - send_time);
    const Duration age = time_of_least_ ? now - *time_of_least_ : lifetime_of_least;
    const Duration delay = wrapped(difference - least_difference_) * 1us - age / drift;
    if (age < lifetime_of_least && delay > Duration{} && delay < longest_delay) return delay;
    least_difference_ = difference;
    time_of_least_ = now;
    return {};
  }

  uint32_t least_difference_ = 0;
  std::optional<Instant> time_of_least_;
  Instant dry_since_{};
  Instant last_look_{};
  bool expects_send_times_ = false;
  bool is_dry_ = false;
  bool is_asleep_ = false;
};

}  // namespace tutti::net
