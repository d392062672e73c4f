#include "engine/waiter.h"

#include <sched.h>

#include <algorithm>

#include "support/interrupt.h"
#include "support/mpi_progress.h"

namespace tutti {
namespace {

constexpr Duration longest_sleep = 20ms;
// Descriptors wake a sleeper by themselves, unless another thread takes its data off the connection.
constexpr Duration shortest_sleep_beside_computation = 5ms;
// A rank that aborts the world and then makes a group may be heard of before it joins.
constexpr Duration grace_after_an_abort = 1s;

}  // namespace

bool Waiter::read_clock() {
  if (idle_sweeps_ == (may_spin_ ? spins_between_checks : 1)) {
    stopwatch_.reset();
    is_listening_ = was_ready_ = false;
  }
  waited_ = stopwatch_.lap();
  // What the program waits for may depend on the calls that it has left to the progress thread.
  if (waited_ >= spin_time && runner_ < Runner::helper && !hurry_) hurry_.emplace(progress_);
  return !may_spin_ || waited_ >= spin_time;
}

// Whether this thread takes its time from the program's computation.
bool Waiter::is_beside_computation() const {
  return runner_ >= Runner::helper && !may_spin_ && !progress_.is_hurried();
}

// Beside computation a yield waits out a whole time slice, whereas a thread that wakes from sleep runs at once.
bool Waiter::has_yielded() {
  const Duration yield_time = runner_ < Runner::helper ? 2000us : is_beside_computation() ? 0us : 100us;
  if (waited_ < yield_time) sched_yield();
  return waited_ < yield_time;
}

void Waiter::sleep(WakeSources& sources) {
  // A helper leaves the cores to the computation, and advances MPI only with its checks of the peers.
  const bool advances_mpi = runner_ < Runner::helper && waited_ >= mpi_progress_interval && advance_mpi();
  // A plugin may be ready with something that this call does not want, so that counts only once.
  if (sources.has_work || (sources.ready && !std::exchange(was_ready_, true))) return;

  const bool by_doorbell = sources.descriptors.empty();
  // News that came before the bell was listened to is found by one more sweep.
  if (by_doorbell && !std::exchange(is_listening_, true)) return progress_.doorbell.listen();
  is_listening_ = false;

  // A wake-up can be missed, so no sleep adds more than a fraction to the time already waited.
  const bool is_reliable = !sources.polling && !sources.ready && (by_doorbell || !sources.doorbell);
  const int slowness = progress_.pace.slowness;
  const Duration longest = advances_mpi ? mpi_progress_interval : longest_sleep;
  const Duration limit = std::clamp<Duration>(waited_ / (is_reliable ? 2 : 16), 20us * slowness, longest * slowness);
  if (by_doorbell) return progress_.doorbell.sleep(std::min(limit, sources.time_limit));
  // Each wake-up costs the computation two context switches.
  const bool sleeps_on = is_reliable && is_beside_computation();
  const timespec time =
      to_timespec(std::min(sleeps_on ? std::max(limit, shortest_sleep_beside_computation) : limit, sources.time_limit));
  ppoll(sources.descriptors.data(), sources.descriptors.size(), &time, nullptr);
}

void ControlWaiter::sleep(std::unique_lock<std::mutex>& lock, std::condition_variable& news, Duration limit) {
  if (since_first_sleep_.lap() > check_interval_of_waits / 2) check_interrupt();
  for (size_t index = 0; index < groups_.size(); ++index) {
    if (groups_[index]->aborts() != aborts_[index] && since_abort_.lap() > grace_after_an_abort) {
      fail(TUTTI_ERROR_ABORTED, "Group \"{}\" was aborted while this rank waited for the members of a new group.{}",
           groups_[index]->name, had_failed_[index] ? "" : std::string(" ") + groups_[index]->cause().what());
    }
  }
  const ProgressThread::Hurry hurry(progress_);
  news.wait_for(lock, limit);
}

}  // namespace tutti
