// Runs probes as child processes, so that one that crashes or hangs costs the report one row.
// A child is this program again: `tutti report --probe WORD...`. It answers with a "key=value" line for each finding,
// and last with "done=". One that may rightly be slow first says, under "if late", what to tell the user then.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "support/clock.h"

namespace tutti::report {

inline constexpr const char* probe_option = "--probe";

struct Answer {
  std::map<std::string, std::string> values;
  std::string accident;  // Empty where the child ended well, else a phrase such as "hung for 10 s".
  bool is_late = false;  // It was ended at the limit.
};

// Runs them all at once, and returns by the limit.
std::vector<Answer> run_children(const std::vector<std::vector<std::string>>& probes, Duration limit);

// In the child.
void answer(std::string_view key, std::string_view value);

}  // namespace tutti::report
