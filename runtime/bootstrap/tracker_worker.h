// The bootstrap of ranks that meet at a tracker. Starting one blocks until all workers have joined.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "bootstrap/bootstrap.h"

namespace tutti::tracker {

// At the tracker that TUTTI_TRACKER names. The rank may be TUTTI_NO_RANK, and the size 0.
std::unique_ptr<Bootstrap> start_worker(int rank, int size, const Settings& settings);

// At a tracker that rank 0 runs during its init.
std::unique_ptr<Bootstrap> start_worker_at(const Master& master, int rank, int size, const Settings& settings);

// Any thread may call. False where this process has no such init.
bool cancel_init(std::string_view address, int rank);

}  // namespace tutti::tracker
