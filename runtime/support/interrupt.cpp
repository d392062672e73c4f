#include "support/interrupt.h"

#include <atomic>

#include "support/clock.h"
#include "support/error.h"
#include "support/mpi_progress.h"

namespace tutti {
namespace {

constexpr Duration check_interval = 15ms;

std::atomic<tutti_interrupt_check_t> program_check{nullptr};

}  // namespace

void set_interrupt_check(tutti_interrupt_check_t check) { program_check = check; }

bool is_interrupted() {
  advance_mpi();
  thread_local Instant next_check;
  const tutti_interrupt_check_t check = program_check;
  if (check == nullptr || Clock::now() < next_check) return false;
  next_check = Clock::now() + check_interval;
  return check() != 0;
}

void check_interrupt() {
  if (is_interrupted()) fail(TUTTI_ERROR_ABORTED, "the program interrupted the wait.");
}

}  // namespace tutti
