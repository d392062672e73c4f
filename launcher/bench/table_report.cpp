// The report for people: nccl-tests' columns with MPI's to their right, or the brief table.
#include <fmt/core.h>

#include <cstdio>

#include "../words.h"
#include "report.h"
#include "support/types.h"

namespace tutti::bench {
namespace {

constexpr const char* absent_text = "N/A";

std::string time_text(double us) { return fmt::format("{:.{}f}", us, us < 10 ? 3 : us < 1000 ? 2 : 0); }
std::string wrong_text(const Timing& timing) { return timing.wrong ? std::to_string(*timing.wrong) : absent_text; }
const char* op_text(const Series& series) { return series.collective.reduces() ? tutti_op_name(series.op) : "none"; }

std::string tutti_cells(const Row& row, const std::optional<Measurement>& measurement) {
  if (!measurement) return fmt::format(" {0:>9} {0:>7} {0:>7} {0:>6}", absent_text);
  const Timing& timing = measurement->tutti;
  return fmt::format(" {:>9} {:>7.2f} {:>7.2f} {:>6}", time_text(timing.median_us()), row.algorithm_bandwidth(timing),
                     row.bus_bandwidth(timing), wrong_text(timing));
}

std::string mpi_cells(const std::optional<Measurement>& measurement) {
  if (!measurement || !measurement->mpi) return fmt::format(" {0:>9} {0:>8}", absent_text);
  return fmt::format(" {:>9} {:>8.2f}", time_text(measurement->mpi->median_us()), *measurement->speedup());
}

std::string speedup_cells(const std::optional<Speedups>& speedups) {
  if (!speedups) return fmt::format(" {0:>8} {0:>8} {0:>10}", absent_text);
  return fmt::format(" {:>8.2f} {:>8.2f} {:>10}", speedups->geometric_mean, speedups->minimum,
                     size_text(speedups->bytes_at_minimum));
}

void print_named(const char* placement, const char* kind, const std::vector<NamedTiming>& timings) {
  if (timings.empty()) return;
  fmt::print("#     {} in us, {}:", kind, placement);
  for (const auto& [name, timing] : timings) fmt::print("  {} {}", name, time_text(timing.median_us()));
  fmt::print("\n");
}

void print_extras(const char* placement, const std::optional<Measurement>& measurement) {
  if (!measurement) return;
  print_named(placement, "floors", measurement->floors);
  print_named(placement, "algorithms", measurement->algorithms);
  if (!measurement->overlap) return;
  fmt::print("#     overlap, {}: compute {} us, together {} us, {:.1f}% hidden\n", placement,
             time_text(measurement->overlap->compute.median_us()),
             time_text(measurement->overlap->together.median_us()), 100 * measurement->hidden_share().value_or(0));
}

bool compares(const Options& options) { return options.rival != Rival::none; }
std::string rival(const Options& options) {
  constexpr const char* names[] = {"", "MPI", "self", "f32", "plain"};
  return names[static_cast<size_t>(options.rival)];
}

void print_brief(const Options& options, const Row& row, const char* placement,
                 const std::optional<Measurement>& measurement) {
  if (!measurement) return;
  fmt::print("  {:<16} {:>10} {:>11} {:>6} {:>5} {:>9}{}\n", row.series.collective.name, size_text(row.bytes),
             tutti_type_name(row.series.type), op_text(row.series), placement,
             time_text(measurement->tutti.median_us()), compares(options) ? mpi_cells(measurement) : "");
}

void print_heading(const Options& options, const Collective& collective) {
  fmt::print("#\n# {:<48}{:>33}{:>33}{}\n",
             fmt::format("{}{}", collective.name, collective.rooted() && !options.root ? ", rotating root" : ""),
             "out-of-place", "in-place",
             compares(options)
                 ? fmt::format("{:>19}{:>19}", rival(options) + " out-of-place", rival(options) + " in-place")
                 : "");
  const auto line = [&](const char* left, const char* tutti, const char* mpi) {
    fmt::print("{0}{1}{1}{2}{2}\n", left, tutti, compares(options) ? mpi : "");
  };
  line("#       size        count        type  redop  root", "      time   algbw   busbw #wrong",
       "      time speed-up");
  line("#        (B)   (elements)                         ", "      (us)  (GB/s)  (GB/s)       ",
       "      (us)         ");
}

void print_columns(const Options& options, const Row& row) {
  const Collective& collective = row.series.collective;
  fmt::print("{:>12} {:>12} {:>11} {:>6} {:>5}{}{}{}\n", row.bytes, row.count, tutti_type_name(row.series.type),
             op_text(row.series), collective.rooted() ? options.root.value_or(-1) : -1,
             tutti_cells(row, row.out_of_place), tutti_cells(row, row.in_place),
             compares(options) ? mpi_cells(row.out_of_place) + mpi_cells(row.in_place) : "");
}

void print_speedups(const Options& options, const std::vector<Summary>& summaries) {
  if (summaries.empty()) return;
  const auto line = [&](const std::string& name, const std::string& out_of_place, const std::string& in_place) {
    const bool shows_out = options.out_of_place || summaries.back().out_of_place;
    fmt::print("# {:<17}{:>{}}{:>{}}\n", name, shows_out ? out_of_place : "", shows_out ? 29 : 0,
               options.in_place ? in_place : "", options.in_place ? 29 : 0);
  };
  fmt::print("#\n");
  line("Speed-up over " + rival(options), "out-of-place", "in-place");
  const std::string heading = fmt::format(" {:>8} {:>8} {:>10}", "geomean", "minimum", "at");
  line("", heading, heading);
  for (const Summary& summary : summaries)
    line(summary.collective, speedup_cells(summary.out_of_place), speedup_cells(summary.in_place));
}

void print_memory(const std::vector<MemoryGrowth>& memory) {
  fmt::print("# Memory growth of each rank in MiB, in init + afterwards:");
  for (const MemoryGrowth& growth : memory) {
    fmt::print(" {:.1f}+{:.1f}", static_cast<double>(growth.init_bytes) / (1 << 20),
               static_cast<double>(growth.run_bytes) / (1 << 20));
  }
  fmt::print("\n");
}

}  // namespace

void print_table_start(const Options& options, const Job& job) {
  fmt::print("# {}{} on {}, {} buffers, median of {}\n", job.tutti, job.mpi.empty() ? "" : " and " + job.mpi,
             launcher::counted(job.ranks, "rank"), options.tutti_memory ? "tutti_mem_alloc" : "malloc",
             launcher::counted(options.rounds, "round"));
  if (options.on_stream) fmt::print("# Tutti's calls go through a host stream\n");
  if (options.wire != uncompressed) fmt::print("# Tutti's operator may compress to {}\n", wire_names[options.wire]);
  if (options.open_receives > 0) fmt::print("# Open receives on other tags: {}\n", options.open_receives);
  if (options.format == Format::brief) {
    fmt::print("# {:<16} {:>10} {:>11} {:>6} {:>5} {:>9}{}\n", "collective", "size", "type", "redop", "place",
               "Tutti us", compares(options) ? fmt::format(" {:>6} us speed-up", rival(options)) : "");
  }
}

void print_table_row(const Options& options, const Row& row, const Row* previous) {
  if (options.format == Format::brief) {
    print_brief(options, row, "out", row.out_of_place);
    print_brief(options, row, "in", row.in_place);
  } else {
    if (previous == nullptr || std::string_view(previous->series.collective.name) != row.series.collective.name)
      print_heading(options, row.series.collective);
    print_columns(options, row);
  }
  print_extras("out of place", row.out_of_place);
  print_extras("in place", row.in_place);
  std::fflush(stdout);
}

void print_table_end(const Options& options, const Results& results) {
  print_speedups(options, results.summaries());
  fmt::print("#\n");
  if (options.format == Format::columns) print_memory(results.memory);
  if (options.checks == 0) {
    fmt::print("# Results were not checked.\n");
  } else {
    fmt::print("# Wrong elements: {} {}\n", results.wrong(), results.wrong() == 0 ? "OK" : "FAILED");
  }
  if (results.mpi_wrong() > 0) fmt::print("# Wrong elements in MPI's results: {}\n", results.mpi_wrong());
}

}  // namespace tutti::bench
