// Finds this user's running jobs that have a rank on this host, and asks them what they are doing.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "health/report.h"

namespace tutti::status {

// The sockets of each job's ranks on this host.
std::map<uint64_t, std::vector<std::string>> find_jobs();

// Tries the ranks in turn, since one may be stopped. Throws where none answers.
JobReport ask_job(uint64_t job_id, const std::vector<std::string>& sockets);

}  // namespace tutti::status
