// Draws conclusions from what a job's hosts have found. Pure.
#pragma once

#include <vector>

#include "findings.h"

namespace tutti::report {

std::vector<Difference> find_differences(const std::vector<Host>& hosts);

// Sets has_high_latency and has_low_bandwidth, by comparison with the better pairs.
void mark_slow_pairs(std::vector<Pair>& pairs);

}  // namespace tutti::report
