#include "support/mpi_progress.h"

#include <algorithm>
#include <atomic>
#include <future>

#include "support/thread.h"

namespace tutti {
namespace {

// MPI does not say whether it moved anything, but a copy takes more CPU time than an idle poll.
constexpr Duration least_mpi_work = 15us;
// The peer needs this long to answer a piece of a message with the next.
constexpr Duration time_for_next_piece = 200us;
constexpr Duration longest_mpi_burst = 10ms;

std::atomic<MpiProgress> program_mpi_polls{nullptr};

Duration cpu_time_of_thread() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1s + time.tv_nsec * 1ns;
}

}  // namespace

void set_mpi_progress(MpiProgress polls) { program_mpi_polls = polls; }

bool advance_mpi() noexcept {
  const MpiProgress polls = program_mpi_polls;
  if (polls == nullptr) return false;
  thread_local Duration idle_cost = longest_mpi_burst;
  const Instant latest_end = Clock::now() + longest_mpi_burst;
  Instant end;
  // The first polls after a sleep find cold caches, so their cost says nothing.
  if (!polls()) return false;
  do {
    const Duration before = cpu_time_of_thread();
    if (!polls()) return false;
    const Duration cost = cpu_time_of_thread() - before;
    idle_cost = std::min(idle_cost, cost);
    if (cost > 2 * idle_cost + least_mpi_work) end = Clock::now() + time_for_next_piece;
  } while (Clock::now() < std::min(end, latest_end));
  return true;
}

void advance_mpi_during(const std::function<void()>& work) {
  if (!advance_mpi()) return work();
  std::future<void> done;
  std::jthread helper;
  try {
    std::packaged_task<void()> task(std::cref(work));
    done = task.get_future();
    helper = start_thread("tutti-finalize", std::move(task));
  } catch (const std::exception&) {
    return work();  // No memory or thread is left, and the work must still be done.
  }
  while (done.wait_for(mpi_progress_interval) != std::future_status::ready) advance_mpi();
  done.get();
}

}  // namespace tutti
