// All that a call needs to fail its group, or to learn that it cannot end. Any thread may call. Peers are ranks of the
// group.
#pragma once

#include <span>

#include "call/sequencer.h"
#include "engine/progress_thread.h"
#include "health/health.h"

namespace tutti {

class Watchdog;

class Monitor final : public Sequencer::Owner {
 public:
  Monitor(GroupState& state, Health& rank_health, Watchdog& watchdog, Control& control, const Roster& roster,
          ProgressThread& progress_thread)
      : group(state),
        health(rank_health),
        progress(progress_thread),
        watchdog_(watchdog),
        control_(control),
        roster_(roster) {}

  GroupState& group;
  Health& health;
  ProgressThread& progress;

  Duration timeout() const { return timeout_; }
  void set_timeout(Duration timeout) { timeout_ = timeout; }

  void fail(const Error& cause) noexcept override { health.fail(group, cause); }
  void note_refused(uint64_t sequence, std::string_view reason) noexcept override {
    if (!group.has_failed()) group.note_refused(sequence, reason);
  }
  uint64_t last_completed() const override { return group.completed(); }

  // Call it in a catch block. The exception that is being handled fails the group, at once unless it is a mismatch of
  // collectives: two ranks cannot tell which of them is the odd one, so the watchdog asks the others first.
  void give_up(const Signature& call) noexcept;
  // After give_up(), until the group has failed.
  bool awaits_verdict() noexcept;

  // Fails the group if the program wants the wait to end.
  void check_interrupt() noexcept;
  // From here on the peer's departure is noticed. That it has left this group alone shows only after a stall.
  std::optional<Departure> departure_of(int peer);
  void fail_for_departure(const std::string& call, int peer, const Departure& departure);
  // `whom` is a phrase such as describe_peers() gives.
  void time_out(const std::string& call, const std::string& whom);
  std::string describe_peers(std::span<const int> peers) const;

 private:
  Watchdog& watchdog_;
  Control& control_;
  const Roster& roster_;
  std::atomic<Duration> timeout_{progress.pace.timeout};
  // For the holder of the turn.
  std::optional<Error> mismatch_;
  Stopwatch since_mismatch_;
};

}  // namespace tutti
