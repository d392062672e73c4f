// What a benchmark run found. Every rank holds the same values.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "call.h"

namespace tutti::bench {

// Such as "4 KiB".
std::string size_text(size_t bytes);

struct Timing {
  std::vector<double> round_us;   // For each round, the slowest rank's time for one call.
  std::optional<uint64_t> wrong;  // Elements, over all ranks. Empty where nothing was checked.

  double median_us() const;
};

struct NamedTiming {
  std::string name;
  Timing timing;
};

inline constexpr const char* hand_over = "hand_over";

struct Overlap {
  Timing compute;
  Timing together;
};

struct Measurement {
  int iterations = 0;
  Timing tutti;
  std::optional<Timing> mpi;  // The rival, whichever it is.
  std::vector<NamedTiming> floors;
  std::vector<NamedTiming> algorithms;
  std::optional<Overlap> overlap;

  std::optional<double> speedup() const;
  // The time that overlapping saves, over the shorter of the call and the compute.
  std::optional<double> hidden_share() const;
  // In all of Tutti's results.
  uint64_t wrong() const;
};

// One size of one series.
struct Row {
  Series series;
  size_t bytes = 0;
  size_t count = 0;
  double bus_factor = 1;
  std::optional<Measurement> out_of_place;
  std::optional<Measurement> in_place;

  // In GB/s, of 10^9 bytes.
  double algorithm_bandwidth(const Timing& timing) const;
  double bus_bandwidth(const Timing& timing) const { return algorithm_bandwidth(timing) * bus_factor; }
};

using Placement = std::optional<Measurement> Row::*;

struct Speedups {
  double geometric_mean;
  double minimum;
  size_t bytes_at_minimum;
};

inline constexpr const char* overall_name = "overall";

struct Summary {
  std::string collective;  // Or overall_name.
  std::optional<Speedups> out_of_place;
  std::optional<Speedups> in_place;
};

// Growth of one rank's resident memory, without the benchmark's buffers.
struct MemoryGrowth {
  uint64_t init_bytes;  // In tutti_init, which may start MPI.
  uint64_t run_bytes;   // From then to the peak.
};

struct Job {
  int ranks = 1;
  std::string tutti;
  std::string mpi;  // Empty without a comparison.
};

struct Results {
  std::vector<Row> rows;
  std::vector<MemoryGrowth> memory;

  // Of Tutti's results; MPI's are only shown.
  uint64_t wrong() const;
  uint64_t mpi_wrong() const;
  // For each collective that was compared, and then overall.
  std::vector<Summary> summaries() const;
};

}  // namespace tutti::bench
