// The one way in which a call waits: it spins briefly, then yields, then sleeps. Every wait notices a failed group, a
// peer that has gone, and the timeout, and a long one is shown to the watchdog.
#pragma once

#include <span>

#include "engine/communicator.h"

namespace tutti {

// Who runs a call: the application's thread, or a thread of the runtime that works beside it.
enum class Runner : uint8_t { caller, helper };

class Waiter {
 public:
  Waiter(Communicator& communicator, Runner runner)
      : communicator_(communicator),
        may_spin_(runner == Runner::caller ? communicator.services().caller_may_spin
                                           : communicator.services().helper_may_spin),
        runner_(runner) {}

  void note_progress() {
    idle_sweeps_ = 0;
    if (stall_) [[unlikely]]
      stall_.reset();
  }

  // After a sweep over the transfers in which nothing moved. Throws where waiting has become pointless.
  void pause(std::span<const Transfer> transfers) {
    // The clock is read only now and then: reading it takes as long as a small message does.
    if (++idle_sweeps_ % spins_between_checks != 0 && may_spin_ &&
        (idle_sweeps_ < spins_between_checks || waited_ < spin_time)) {
      relax_cpu();
    } else {
      rest(transfers);
    }
  }

 private:
  static constexpr uint64_t spins_between_checks = 64;
  static constexpr Duration spin_time = 100us;

  void rest(std::span<const Transfer> transfers);
  void sleep(std::span<const Transfer> transfers);
  void show_stall(std::span<const Transfer> transfers);
  void check_peers(std::span<const Transfer> transfers);
  [[noreturn]] void time_out(std::span<const Transfer> transfers) const;

  Communicator& communicator_;
  bool may_spin_;
  Runner runner_;
  uint64_t idle_sweeps_ = 0;

  // Since the last progress.
  Stopwatch stopwatch_;
  Duration waited_{};
  Duration next_peer_check_{};
  Duration gone_since_{};
  bool is_listening_ = false;
  bool was_ready_ = false;
  std::unique_ptr<Health::StallNote> stall_;
};

}  // namespace tutti
