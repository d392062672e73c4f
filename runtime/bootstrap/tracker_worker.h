// The bootstrap of ranks that meet at a tracker. Starting one blocks until all workers have joined.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "bootstrap/bootstrap.h"

namespace tutti::tracker {

// At the tracker that TUTTI_TRACKER names. The rank may be TUTTI_NO_RANK, and the size 0.
std::unique_ptr<Bootstrap> start_worker(int rank, int size, const Settings& settings);

// What torchrun and its kin tell a rank.
struct Launch {
  int rank = 0;
  int size = 0;
  std::string master_host;
  int master_port = 0;
  bool is_on_one_host = false;
  std::string run;  // Differs between neighbouring jobs, and between restarts.
};

// At a tracker that rank 0 runs during its init.
std::unique_ptr<Bootstrap> start_launched_worker(const Launch& launch, const Settings& settings);

// Any thread may call. False where this process has no such init.
bool cancel_init(std::string_view address, int rank);

}  // namespace tutti::tracker
