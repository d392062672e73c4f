// The one way in which a call waits: it spins briefly, then yields, then sleeps. Every wait notices a failed group, a
// peer that has gone, and the timeout, and a long one is shown to the watchdog.
#pragma once

#include <span>

#include "engine/communicator.h"

namespace tutti {

// Who runs a call: the application's thread, or a thread of the runtime that works beside it.
enum class Runner : uint8_t { caller, helper };

inline bool may_spin(const Services& services, Runner runner) {
  return runner == Runner::caller ? services.caller_may_spin : services.helper_may_spin;
}

// A wait of this length is shown to the watchdog.
inline constexpr Duration stall_time = 100ms;
// A peer that has gone may have sent data, or the true cause, that is still on its way.
inline constexpr Duration grace_for_the_gone = 250ms;
// At the timeout the watchdog fails the call and names the culprit. This is for when it finds none.
inline constexpr Duration time_for_a_diagnosis = 1500ms;

// Peers are ranks of the group.
void fail_for_departure(Communicator& communicator, const std::string& call, int peer, const Departure& departure);
std::string describe_timeout(const Communicator& communicator, std::span<const int> peers);

class Waiter {
 public:
  Waiter(Communicator& communicator, Runner runner)
      : communicator_(communicator), may_spin_(may_spin(communicator.services(), runner)), runner_(runner) {}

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
