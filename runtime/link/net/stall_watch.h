// Finds a connection that carries nothing although both its ends run and read it, as behind a silent adapter or after a
// changed byte in a library's own header. The evidence is questions over the control plane that the peer has answered
// in the meantime, so a peer that is stopped, busy or cut off proves nothing. Pure.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "support/clock.h"

namespace tutti::net {

class StallWatch {
 public:
  // Gives the number that the answer must bear, which is never 0.
  uint64_t note_question(Instant now) {
    if (!doubted_since_) doubted_since_ = now;
    return ++latest_question_;
  }

  // `progress` grows with every message that gets through. `is_held_up`: an end has left a message in the plugin.
  void note_answer(uint64_t question, uint64_t progress, bool is_held_up) {
    if (question != latest_question_) return;
    if (is_held_up) return forget();
    // The first answer only sets the mark: it may be the first thing that a stopped peer does when it goes on.
    if (std::exchange(progress_, progress) != progress && answers_ > 0) return forget();
    ++answers_;
  }

  void forget() {
    doubted_since_.reset();
    answers_ = 0;
  }

  // True once for each stall.
  bool take_stall(Instant now) {
    if (now > last_stall_ + time_to_forgive) slowness_ = 1;
    if (answers_ < least_answers * slowness_ || !doubted_since_ || now < *doubted_since_ + least_time * slowness_) {
      return false;
    }
    // A link may just be too slow for one slice, which every new connection begins again.
    if (std::exchange(progress_at_last_stall_, progress_) == progress_) slowness_ = std::min(2 * slowness_, 64);
    last_stall_ = now;
    forget();
    return true;
  }

 private:
  static constexpr int least_answers = 3;
  static constexpr Duration least_time = 1s;
  static constexpr Duration time_to_forgive = 10min;

  uint64_t latest_question_ = 0;
  uint64_t progress_ = 0;
  std::optional<Instant> doubted_since_;
  int answers_ = 0;
  int slowness_ = 1;
  std::optional<uint64_t> progress_at_last_stall_;
  Instant last_stall_{};
};

}  // namespace tutti::net
