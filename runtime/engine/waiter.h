// The one way in which a thread waits: it spins briefly, then yields, then sleeps.
//
// It does not spin where ranks outnumber the cores or the CPU quota. A wake-up can be missed (support/doorbell.h), so
// each sleep has a limit, which grows with the time already waited. Creating and shrinking a group have no links to
// sleep on and keep their own timeouts, so they use ControlWaiter.
#pragma once

#include <condition_variable>

#include "engine/progress_thread.h"
#include "health/group_state.h"
#include "support/stack_arena.h"

namespace tutti {

class Waiter {
 public:
  Waiter(ProgressThread& progress, Runner runner)
      : progress_(progress), may_spin_(progress.pace.may_spin(runner)), runner_(runner) {}

  void note_progress() {
    idle_sweeps_ = 0;
    hurry_.reset();
  }

  // After a sweep in which nothing moved. Once it is true, rest() should follow.
  bool has_spun() {
    // The clock is read only now and then: reading it takes as long as a small message does.
    if (++idle_sweeps_ % spins_between_checks != 0 && may_spin_ &&
        (idle_sweeps_ < spins_between_checks || waited_ < spin_time)) {
      relax_cpu();
      return false;
    }
    return read_clock();
  }
  Duration waited() const { return waited_; }

  // `prepare` fills in the WakeSources.
  template <typename Prepare>
  void rest(Prepare prepare) noexcept {
    if (has_yielded()) return;
    StackArena<32 * sizeof(pollfd)> arena;
    WakeSources sources{.descriptors = std::pmr::vector<pollfd>(arena.resource())};
    try {
      prepare(sources);
    } catch (const std::exception&) {
      sources.polling = true;
    }
    sleep(sources);
  }

 private:
  static constexpr uint64_t spins_between_checks = 64;
  static constexpr Duration spin_time = 100us;

  bool read_clock();
  bool is_beside_computation() const;
  bool has_yielded();
  void sleep(WakeSources& sources);

  ProgressThread& progress_;
  bool may_spin_;
  Runner runner_;
  uint64_t idle_sweeps_ = 0;

  // Since the last progress.
  Stopwatch stopwatch_;
  Duration waited_{};
  bool is_listening_ = false;
  bool was_ready_ = false;
  std::optional<ProgressThread::Hurry> hurry_;
};

// For a wait on the control plane, which belongs to no group's order. It ends with an error on an interrupt, or where
// the program aborts the world or `group` meanwhile.
class ControlWaiter {
 public:
  ControlWaiter(ProgressThread& progress, const GroupState& world, const GroupState& group)
      : progress_(progress),
        groups_{&world, &group},
        aborts_{world.aborts(), group.aborts()},
        had_failed_{world.has_failed(), group.has_failed()} {}

  void sleep(std::unique_lock<std::mutex>& lock, std::condition_variable& news, Duration limit);

 private:
  ProgressThread& progress_;
  std::array<const GroupState*, 2> groups_;
  std::array<uint64_t, 2> aborts_;
  std::array<bool, 2> had_failed_;
  Stopwatch since_first_sleep_;
  Stopwatch since_abort_;
};

}  // namespace tutti
