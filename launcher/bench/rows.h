// The rows that a run will measure, and whether they suit the job.
#pragma once

#include <functional>

#include "options.h"
#include "results.h"

namespace tutti::bench {

// Series by series. Needs the world, and throws a UsageError where the options do not suit it.
std::vector<Row> list_rows(const Options& options);
// Where the check throws, it also fails the world, so that no other rank waits.
void check_on_rank_0(const std::function<void()>& check);
// At least 1.
size_t largest_bytes(const std::vector<Row>& rows);

}  // namespace tutti::bench
