// A tuning table as the JSON that docs/reference/bench.md describes.
#pragma once

#include <string>

#include "plan/tuning.h"

namespace tutti {

inline constexpr int tuning_format_version = 1;

std::string to_json_text(const plan::TuningTable& table);
// Throws a setting error that names the file, and the place in it. `source` is what gave the path.
plan::TuningTable read_tuning_file(const std::string& path, const char* source = "TUTTI_TUNING_FILE");

// Such as "8 ranks on 2 hosts".
std::string describe(const plan::JobShape& job);

}  // namespace tutti
