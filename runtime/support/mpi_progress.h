// Keeps the program's own MPI moving while Tutti waits. MPI moves messages only within its calls, so a peer may be held
// in MPI_Send by this rank's open receive, and never reach the call that this rank waits in. Any thread may call.
#pragma once

#include <functional>

#include "support/clock.h"

namespace tutti {

// Polls MPI a few times. False where this thread may not call MPI now.
using MpiProgress = bool (*)();
void set_mpi_progress(MpiProgress polls);

// A wait this long should call advance_mpi, and sleep no longer than this while that returns true.
inline constexpr Duration mpi_progress_interval = 1ms;

// It takes microseconds where MPI is idle, and up to 10 ms where messages move. False where there is no MPI that this
// thread may call.
bool advance_mpi() noexcept;

// For work that may block for long, and can run on any thread.
void advance_mpi_during(const std::function<void()>& work);

}  // namespace tutti
