#include "rows.h"

#include <fmt/core.h>
#include <tutti/tutti.hpp>

#include <algorithm>

#include "memory.h"

namespace tutti::bench {
namespace {

using launcher::UsageError;

void check_against_job(const Options& options, const Group& job) {
  if (options.root && *options.root >= job.size()) {
    throw UsageError(fmt::format("--root is {}, but the job's ranks are 0 to {}.", *options.root, job.size() - 1));
  }
  if (options.floor && (job.size() != 2 || job.local_size() != 2))
    throw UsageError("--floor needs two ranks on one host. Start it with 'mpirun -n 2 tutti bench'.");
  if (options.sizes.back() > physical_memory_bytes() / 2 / job.local_size()) {
    throw UsageError(
        fmt::format("two buffers of {} bytes for each rank do not fit in this host's {} MiB. Lower --maxbytes.",
                    options.sizes.back(), physical_memory_bytes() >> 20));
  }
}

// Sizes round down to whole elements and blocks, but not to nothing; those that then coincide are timed once.
void add_rows(const Series& series, const Options& options, int ranks, std::vector<Row>& rows) {
  if (series.collective.pattern == Pattern::barrier) {
    rows.push_back({series});
    return;
  }
  const size_t unit_bytes = tutti_type_size(series.type) * (series.collective.has_blocks() ? ranks : 1);
  const size_t first_row = rows.size();
  for (const size_t bytes : options.sizes) {
    const size_t count = bytes == 0 ? 0 : std::max<size_t>(bytes / unit_bytes, 1);
    if (rows.size() == first_row || rows.back().count != count) {
      rows.push_back({series, count * unit_bytes, count, series.collective.bus_factor(ranks)});
    }
  }
}

}  // namespace

std::vector<Row> list_rows(const Options& options) {
  const Group job = world();
  check_against_job(options, job);
  std::vector<Row> rows;
  for (const Series& series : options.series) add_rows(series, options, job.size(), rows);
  return rows;
}

void check_on_rank_0(const std::function<void()>& check) try {
  if (world().rank() == 0) check();
} catch (const std::exception& error) {
  if (world().size() > 1) world().abort(error.what());
  throw;
}

size_t largest_bytes(const std::vector<Row>& rows) {
  size_t bytes = 1;
  for (const Row& row : rows) bytes = std::max(bytes, row.bytes);
  return bytes;
}

}  // namespace tutti::bench
