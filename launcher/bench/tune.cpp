// `tutti tune`: races the algorithms size by size until the time is spent, and writes a tuning table.
#include <fmt/core.h>
#include <unistd.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <map>

#include "../words.h"
#include "algorithms.h"
#include "context/tuning_file.h"
#include "memory.h"
#include "rows.h"
#include "support/output_file.h"
#include "support/text.h"
#include "tuning_rules.h"

namespace tutti::bench {
namespace {

// In one step, so that a job which starts meanwhile reads a whole table.
void write_table(const std::string& path, const std::string& text, bool only_try) {
  std::error_code problem;
  const auto status = std::filesystem::status(path, problem);
  const bool is_special = std::filesystem::exists(status) && !std::filesystem::is_regular_file(status);
  if (!is_special) problem = only_try ? try_replacing_file(path) : replace_file(path, text);
  if (!is_special && !problem) return;
  throw std::runtime_error(fmt::format("rank 0 cannot write {}: {}. Name another file with -o.", path,
                                       is_special ? "it is no regular file" : problem.message()));
}

// Seconds since it was made, the same on every rank.
class JobClock {
 public:
  double read() const {
    double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
    world().all_reduce(std::span(&seconds, 1), TUTTI_MAX);
    return seconds;
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

struct Progress {
  std::vector<Finding> findings;
  double last_seconds = 0;
  double last_call_seconds = 0;  // One call of each algorithm.

  // The rounds of short calls take a fixed time, and those of long ones grow with the size.
  double expected_seconds(size_t bytes, int rounds) const {
    if (findings.empty()) return 0;
    const double growth = static_cast<double>(bytes) / static_cast<double>(std::max<size_t>(findings.back().bytes, 1));
    return std::min(last_seconds, last_call_seconds * (rounds + 3)) * growth;
  }
};

double seconds_for_one_call_each(const Measurement& measurement) {
  double us = measurement.tutti.median_us();
  for (const NamedTiming& algorithm : measurement.algorithms) us += algorithm.timing.median_us();
  return us / 1e6;
}

void print_finding(const Row& row, const Measurement& measurement, const Finding& finding) {
  std::string verdict = "stays";
  for (const NamedTiming& algorithm : measurement.algorithms) {
    if (finding.winner && plan::name(*finding.winner) == algorithm.name)
      verdict = fmt::format("gives way to {}, {:.1f} us", algorithm.name, algorithm.timing.median_us());
  }
  fmt::print("{:<16} {:>10}  the model's choice, {:.1f} us, {}\n", row.series.collective.name, size_text(row.bytes),
             measurement.tutti.median_us(), verdict);
  std::fflush(stdout);
}

launcher::ExitCode tune(TuneOptions options) {
  // The table is measured against the model's own choice.
  unsetenv("TUTTI_ALGO");
  unsetenv("TUTTI_COMPRESS");
  unsetenv("TUTTI_TUNING_FILE");
  const Session session;
  const Group job = world();
  const JobClock clock;
  std::vector<Row> rows = list_rows(options.timing);
  check_on_rank_0([&] { write_table(options.file, "", true); });
  // Small sizes first, so that a short budget leaves out the slowest cases and no whole collective.
  std::stable_sort(rows.begin(), rows.end(), [](const Row& a, const Row& b) { return a.bytes < b.bytes; });
  const Buffer first = allocate_buffer(largest_bytes(rows), false);
  const Buffer second = allocate_buffer(largest_bytes(rows), false);
  // Half of the time is for rounds of short calls, and the rest for the long calls and the checks.
  const auto all_rounds = static_cast<double>(rows.size() * plan::all_algorithms().size() * options.timing.rounds);
  options.timing.round_us = std::clamp(options.seconds * 1e6 / 2 / all_rounds, 100.0, 10'000.0);

  AlgorithmRace algorithms;
  std::map<plan::Collective, Progress> progress;
  size_t left_out = 0;
  for (const Row& row : rows) {
    const Call call = make_call(row.series, row.count, false, job.rank(), job.size(), first.get(), second.get());
    const std::optional<plan::Query> query = query_of(call);
    if (!query) continue;
    Progress& known = progress[query->collective];
    if (!known.findings.empty() && known.findings.back().bytes == query->bytes) continue;
    const double start = clock.read();
    if (start + known.expected_seconds(query->bytes, options.timing.rounds) > options.seconds) {
      ++left_out;
      continue;
    }
    const Measurement measurement = algorithms.measure(call, options.timing);
    if (measurement.wrong() > 0) {
      fmt::print(stderr, "tutti tune: {} of {} gave wrong results, so no table is written.\n",
                 row.series.collective.name, size_text(row.bytes));
      return launcher::wrong_result;
    }
    known.findings.push_back({query->bytes, clear_winner(measurement)});
    known.last_seconds = clock.read() - start;
    known.last_call_seconds = seconds_for_one_call_each(measurement);
    if (job.rank() == 0) print_finding(row, measurement, known.findings.back());
  }

  plan::TuningTable table{plan::job_shape_of(algorithms.shape())};
  for (const auto& [collective, known] : progress) {
    for (const plan::TuningRule& rule : rules_from(collective, known.findings)) table.rules.push_back(rule);
  }
  if (job.rank() != 0) return launcher::exit_success;
  write_table(options.file, to_json_text(table), false);
  if (left_out > 0) fmt::print("{} of {} cases did not fit in the time. Raise --seconds.\n", left_out, rows.size());
  fmt::print("Wrote {} for {}. Use TUTTI_TUNING_FILE={}\n", launcher::counted(table.rules.size(), "rule"),
             describe(table.job), printable(options.file, 4096));
  return launcher::exit_success;
}

}  // namespace
}  // namespace tutti::bench

tutti::launcher::ExitCode tutti::launcher::run_tune(const Arguments& arguments) {
  const std::optional<bench::TuneOptions> options = bench::parse_tune_options(arguments);
  return options ? bench::tune(*options) : exit_success;
}
