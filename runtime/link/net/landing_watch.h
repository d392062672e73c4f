// Times a long message from its header to its last byte. That is the network's time alone if the receiver was waiting
// for it and keeps looking, so no other is given. The sender's kernel is no use here: it counts delayed
// acknowledgements too.
#pragma once

#include <optional>
#include <utility>

#include "support/clock.h"

namespace tutti::net {

class LandingWatch {
 public:
  // A waiting thread sleeps for 20 ms at most.
  static constexpr Duration longest_gap = 25ms;

  // The plugin had nothing more to give.
  void note_dry() { was_dry_ = true; }
  // As a landing starts. False where its bytes may have come long ago.
  bool take_dryness() { return std::exchange(was_dry_, false); }

  // These are for the oldest landing.
  void begin() {
    began_ = last_look_ = Clock::now();
    was_left_alone_ = false;
  }
  void look() {
    const Instant now = Clock::now();
    was_left_alone_ |= now - std::exchange(last_look_, now) > longest_gap;
  }
  std::optional<Duration> end() {
    look();
    return was_left_alone_ ? std::nullopt : std::optional(last_look_ - began_);
  }

 private:
  Instant began_{};
  Instant last_look_{};
  bool was_dry_ = false;
  bool was_left_alone_ = false;
};

}  // namespace tutti::net
