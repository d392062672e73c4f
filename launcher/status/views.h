// The ways in which `tutti status` shows jobs. A job that was read from history files has reports and no summary.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "health/job_status.h"

namespace tutti::status {

inline bool is_live(const JobStatus& status) { return status.summary.answered != 0; }

// Failures first, then what holds the job up, then what slows it down.
std::vector<std::string> findings_of(const JobStatus& status);
// The same for people: printable, and never empty.
std::vector<std::string> verdict_on(const JobStatus& status);

std::string text_of(const JobStatus& status);
// At most that many lines, none of them wider.
std::vector<std::string> screen_of(const JobStatus& status, size_t columns, size_t lines);
// It prints as it goes, so that a large job needs little memory.
void print_json(std::span<const JobStatus> jobs);
std::string prometheus_text_of(std::span<const JobStatus> jobs);

}  // namespace tutti::status
