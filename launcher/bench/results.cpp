#include "results.h"

#include <algorithm>
#include <cmath>

namespace tutti::bench {
namespace {

std::optional<Speedups> speedups_of(const std::vector<Row>& rows, const std::string& collective, Placement placement) {
  Speedups speedups{0, HUGE_VAL, 0};
  double log_sum = 0;
  int count = 0;
  for (const Row& row : rows) {
    const std::optional<double> speedup = row.*placement ? (row.*placement)->speedup() : std::nullopt;
    if (!speedup || (collective != overall_name && collective != row.series.collective.name)) continue;
    log_sum += std::log(*speedup);
    ++count;
    if (*speedup < speedups.minimum) speedups = {0, *speedup, row.bytes};
  }
  if (count == 0) return std::nullopt;
  speedups.geometric_mean = std::exp(log_sum / count);
  return speedups;
}

uint64_t total_wrong(const std::vector<Row>& rows, bool of_mpi) {
  uint64_t total = 0;
  for (const Row& row : rows) {
    for (const Placement placement : {&Row::out_of_place, &Row::in_place}) {
      const std::optional<Measurement>& measurement = row.*placement;
      if (!measurement || (of_mpi && !measurement->mpi)) continue;
      total += of_mpi ? measurement->mpi->wrong.value_or(0) : measurement->wrong();
    }
  }
  return total;
}

}  // namespace

std::string size_text(size_t bytes) {
  const char* unit = "B";
  for (const char* larger : {"KiB", "MiB", "GiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return std::to_string(bytes) + " " + unit;
}

double Timing::median_us() const {
  std::vector<double> sorted = round_us;
  std::sort(sorted.begin(), sorted.end());
  return (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
}

std::optional<double> Measurement::speedup() const {
  if (!mpi) return std::nullopt;
  return mpi->median_us() / tutti.median_us();
}

std::optional<double> Measurement::hidden_share() const {
  if (!overlap) return std::nullopt;
  const double call_us = tutti.median_us();
  const double compute_us = overlap->compute.median_us();
  return (call_us + compute_us - overlap->together.median_us()) / std::min(call_us, compute_us);
}

uint64_t Measurement::wrong() const {
  uint64_t total = tutti.wrong.value_or(0) + (overlap ? overlap->together.wrong.value_or(0) : 0);
  for (const NamedTiming& algorithm : algorithms) total += algorithm.timing.wrong.value_or(0);
  return total;
}

double Row::algorithm_bandwidth(const Timing& timing) const {
  return static_cast<double>(bytes) / timing.median_us() / 1e3;
}

uint64_t Results::wrong() const { return total_wrong(rows, false); }
uint64_t Results::mpi_wrong() const { return total_wrong(rows, true); }

std::vector<Summary> Results::summaries() const {
  std::vector<std::string> names;
  for (const Row& row : rows) {
    const char* name = row.series.collective.name;
    if (std::find(names.begin(), names.end(), name) == names.end()) names.emplace_back(name);
  }
  names.emplace_back(overall_name);
  std::vector<Summary> summaries;
  for (const std::string& name : names) {
    Summary summary{name, speedups_of(rows, name, &Row::out_of_place), speedups_of(rows, name, &Row::in_place)};
    if (summary.out_of_place || summary.in_place) summaries.push_back(std::move(summary));
  }
  return summaries;
}

}  // namespace tutti::bench
