// The rows that a run will measure, and whether they suit the job.
#pragma once

#include "options.h"
#include "results.h"

namespace tutti::bench {

// Series by series. Needs the world, and throws a UsageError where the options do not suit it.
std::vector<Row> list_rows(const Options& options);
// At least 1.
size_t largest_bytes(const std::vector<Row>& rows);

}  // namespace tutti::bench
