// A rank's report as a JSON file, written when one of its groups fails. docs/reference/status.md describes the format.
#pragma once

#include <string>
#include <vector>

#include "health/report.h"

namespace tutti {

inline constexpr int history_format_version = 1;

// Creates the folder. Throws a setting error where files cannot be written there.
void prepare_history_folder(const std::string& folder);

// Replaces the rank's earlier file in one step. Only the user can read it.
void write_history_file(const std::string& folder, uint64_t job_id, int world_size, const RankReport& report);

// One report for each job that left files and whose id starts with the prefix, the latest first. A rank without a file
// is silent. Throws, naming the file and the place, where one is damaged or from a later version.
std::vector<JobReport> read_history_folder(const std::string& folder, std::string_view job_prefix = {});

// The JSON object of one rank, as files and `tutti status --json` hold it.
std::string to_json_text(const RankReport& report);

}  // namespace tutti
