// How a rank's threads wait. Init settles it.
#pragma once

#include <cstdint>

#include "support/clock.h"
#include "support/doorbell.h"

namespace tutti {

// Who advances an operation.
enum class Runner : uint8_t {
  caller,         // The program's thread, in a blocking call.
  stream_waiter,  // The program's thread, waiting for a stream. An interrupt ends its wait, and not the call.
  helper,         // A thread of the runtime that works beside the program.
  progress,       // The one that works for host streams, whose calls no interrupt ends.
};

struct Pace {
  Duration timeout{};
  // Whether a thread has a core to itself, and so may spin: the program's, and a second one beside it.
  bool caller_may_spin = false;
  bool helper_may_spin = false;
  // Stretches the intervals at which a wait is looked into. Above 1 only where so many ranks share a core that looking
  // would leave it no time for work.
  int slowness = 1;

  bool may_spin(Runner runner) const { return runner >= Runner::helper ? helper_may_spin : caller_may_spin; }
  int polls_of_caller() const { return caller_may_spin ? polls_of_a_short_wait() : 1; }
};

// A wait of this length is checked for peers that have gone, and for an interrupt, and again after each such time.
inline constexpr Duration check_interval_of_waits = 20ms;
// A wait of this length is shown to the watchdog.
inline constexpr Duration stall_time = 100ms;
// A peer that has gone may have sent data, or the true cause, that is still on its way.
inline constexpr Duration grace_for_the_gone = 250ms;
// At the timeout the watchdog fails the call and names the culprit. This is for when it finds none.
inline constexpr Duration time_for_a_diagnosis = 1500ms;

}  // namespace tutti
