// `tutti bench`: goes through every series and size, on every rank of the job.
#include <fmt/core.h>
#include <unistd.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <cstdio>

#include "../command.h"
#include "measure.h"
#include "memory.h"
#include "report.h"

namespace tutti::bench {
namespace {

using launcher::UsageError;

void check_against_job(const Options& options, const Group& job) {
  if (options.root && *options.root >= job.size()) {
    throw UsageError(fmt::format("--root is {}, but the job's ranks are 0 to {}.", *options.root, job.size() - 1));
  }
  if (options.max_bytes > physical_memory_bytes() / 2 / job.local_size()) {
    throw UsageError(
        fmt::format("two buffers of {} bytes for each rank do not fit in this host's {} MiB. Lower --maxbytes.",
                    options.max_bytes, physical_memory_bytes() >> 20));
  }
}

// Sizes round down to whole elements and blocks, but not to nothing; those that then coincide are timed once.
void add_rows(const Series& series, const Options& options, int ranks, std::vector<Row>& rows) {
  if (series.collective.pattern == Pattern::kBarrier) {
    rows.push_back({series});
    return;
  }
  const size_t unit_bytes = tutti_type_size(series.type) * (series.collective.has_blocks() ? ranks : 1);
  const size_t first_row = rows.size();
  for (size_t bytes = options.min_bytes;; bytes = std::max<size_t>(bytes * options.factor, 1)) {
    const size_t count = bytes == 0 ? 0 : std::max<size_t>(bytes / unit_bytes, 1);
    if (rows.size() == first_row || rows.back().count != count) {
      rows.push_back({series, count * unit_bytes, count, series.collective.bus_factor(ranks)});
    }
    if (options.max_bytes == 0 || bytes > options.max_bytes / options.factor) break;
  }
}

uint64_t growth(uint64_t before, uint64_t after) { return std::max(before, after) - before; }

std::vector<MemoryGrowth> gather_growth(const MemoryGrowth& own, const Group& job) {
  std::vector<MemoryGrowth> all(job.size());
  job.all_gather({&own, sizeof own, TUTTI_UINT8}, {all.data(), all.size() * sizeof own, TUTTI_UINT8});
  return all;
}

using Reports = std::vector<std::unique_ptr<Report>>;

Reports start_reports(const Options& options, const Job& description, const Results& results, const Group& job) {
  Reports reports;
  if (job.rank() != 0) return reports;
  try {
    if (!options.html_file.empty()) reports.push_back(make_html_report(options, description));
  } catch (const std::exception& error) {
    if (job.size() > 1) job.abort(error.what());
    throw;
  }
  // First, so that a page which cannot be written does not cost the figures.
  reports.insert(reports.begin(),
                 (options.format == Format::kJson ? make_json_report : make_table_report)(options, description));
  if (options.format == Format::kJson || isatty(STDOUT_FILENO) == 0)
    reports.push_back(make_progress_report(results.rows.size(), std::chrono::seconds(5), stderr));
  return reports;
}

launcher::ExitCode run(const Options& options) {
  const std::unique_ptr<Contender> mpi = options.compare_mpi ? load_mpi_contender() : nullptr;
  const uint64_t before_init = resident_bytes();
  const Session session;
  const uint64_t init_growth = growth(before_init, resident_bytes());
  const Group job = world();
  check_against_job(options, job);
  const std::unique_ptr<Contender> tutti = make_tutti_contender();

  Results results;
  for (const Series& series : options.series) add_rows(series, options, job.size(), results.rows);
  size_t buffer_bytes = 1;
  for (const Row& row : results.rows) buffer_bytes = std::max(buffer_bytes, row.bytes);
  const Buffer first = allocate_buffer(buffer_bytes, options.tutti_memory);
  const Buffer second = allocate_buffer(buffer_bytes, options.tutti_memory);

  const Reports reports =
      start_reports(options, {job.size(), tutti->description(), mpi ? mpi->description() : ""}, results, job);

  const uint64_t before_calls = resident_bytes();
  for (Row& row : results.rows) {
    const auto measure_placement = [&](bool in_place) {
      return measure(make_call(row.series, row.count, in_place, job.rank(), job.size(), first.get(), second.get()),
                     options, *tutti, mpi.get());
    };
    const bool has_both = row.series.collective.has_in_place_form();
    if (options.out_of_place || !has_both) row.out_of_place = measure_placement(false);
    if (options.in_place && has_both) row.in_place = measure_placement(true);
    for (const auto& report : reports) report->add(row);
  }
  results.memory = gather_growth({init_growth, growth(before_calls, peak_resident_bytes())}, job);
  for (const auto& report : reports) report->finish(results);
  // mpirun ends every rank as soon as one exits with an error, so the report must be out by then.
  std::fflush(stdout);
  job.barrier();
  return results.wrong() == 0 ? launcher::kSuccess : launcher::kWrongResult;
}

}  // namespace
}  // namespace tutti::bench

tutti::launcher::ExitCode tutti::launcher::run_bench(const Arguments& arguments) {
  const std::optional<bench::Options> options = bench::parse_options(arguments);
  return options ? bench::run(*options) : kSuccess;
}
