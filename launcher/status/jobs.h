// Finds this user's running jobs that have a rank on this host, and asks them.
#pragma once

#include "health/job_status.h"
#include "health/status_address.h"

namespace tutti::status {

struct Answers {
  std::vector<JobStatus> jobs;
  std::vector<std::string> problems;  // One sentence for each job that gave none.
};

// Those whose id, in hexadecimal, starts with the prefix.
Answers ask_jobs(std::string_view prefix, StatusWish wish);

// Shows them once a second, until none is left. `first` is what they have just answered.
void watch_jobs(std::string_view prefix, Answers first);

}  // namespace tutti::status
