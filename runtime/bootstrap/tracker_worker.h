// The bootstrap of ranks that meet at a tracker. Starting one blocks until all workers have joined.
//
// Rank 0's own tracker takes the first free one of eight ports, and the other ranks try them all. They start 101 above
// the master's port, or 101 below it where they would pass 65535. Under srun that port follows from the numbers of the
// job and step, unless MASTER_PORT is set. The handshake covers the port and torchrun's run id and restart count, so
// another job's tracker is passed over. The tracker listens on loopback where the master is loopback or has all ranks,
// and else on every address. A process runs one such init at a time.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "bootstrap/bootstrap.h"
#include "bootstrap/tracker_dial.h"

namespace tutti::tracker {

// At the tracker that TUTTI_TRACKER names. The rank may be TUTTI_NO_RANK, and the size 0.
std::unique_ptr<Bootstrap> start_worker(int rank, int size, const Settings& settings);

// At a tracker that rank 0 runs during its init.
std::unique_ptr<Bootstrap> start_worker_at(const Master& master, int rank, int size, const Settings& settings);

// At the tracker of one growth. While it waits, it calls `check` in place of looking for an interrupt.
std::unique_ptr<Bootstrap> start_invited_worker(const Directions& directions, int rank, int size,
                                                const Settings& settings, std::function<void()> check);

// This process, as a tracker knows it. Throws where an argument or setting is out of range.
Applicant describe_self(int rank, int size, const Settings& settings);

// Any thread may call. False where this process has no such init.
bool cancel_init(std::string_view address, int rank);

}  // namespace tutti::tracker
