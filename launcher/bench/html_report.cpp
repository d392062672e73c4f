// The report for a browser: one page with plots and tables, which loads nothing else.
#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "../words.h"
#include "plot.h"
#include "report.h"

namespace tutti::bench {
namespace {

constexpr const char* page_head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>tutti bench</title>
<style>
body { font: 15px/1.5 sans-serif; color: #222; background: #fff; max-width: 1140px; margin: 2em auto; padding: 0 1em }
svg { max-width: 100%; height: auto }
details, .wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2em .8em; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap }
.wrong { color: #b00020; font-weight: bold }
</style>
<h1>tutti bench</h1>
)";

// Told apart with any kind of colour blindness.
constexpr const char* tutti_colour = "#0072b2";
constexpr const char* mpi_colour = "#d55e00";

struct NamedPlacement {
  Placement placement;
  const char* name;
};
constexpr NamedPlacement placements[] = {{&Row::out_of_place, "out of place"}, {&Row::in_place, "in place"}};

std::string title_of(const Series& series) {
  if (series.collective.pattern == Pattern::barrier) return series.collective.name;
  return fmt::format("{} of {}{}", series.collective.name, tutti_type_name(series.type),
                     series.collective.reduces() ? fmt::format(" ({})", tutti_op_name(series.op)) : "");
}

template <typename Value>
std::vector<Curve> curves_of(std::span<const Row> rows, Value value) {
  std::vector<Curve> curves;
  for (const auto& [placement, name] : placements) {
    const bool is_dashed = placement == &Row::in_place;
    Curve ours{fmt::format("Tutti, {}", name), tutti_colour, is_dashed};
    Curve theirs{fmt::format("MPI, {}", name), mpi_colour, is_dashed};
    for (const Row& row : rows) {
      const std::optional<Measurement>& measured = row.*placement;
      if (!measured || row.bytes == 0) continue;
      ours.points.push_back({row.bytes, value(row, measured->tutti)});
      if (measured->mpi) theirs.points.push_back({row.bytes, value(row, *measured->mpi)});
    }
    curves.insert(curves.end(), {ours, theirs});
  }
  return curves;
}

std::string cells_of(const Row& row, const std::optional<Timing>& timing) {
  if (!timing) return "<td>N/A<td>N/A";
  return fmt::format("<td{}>{:.2f}<td>{:.3f}", timing->wrong.value_or(0) != 0 ? " class=wrong" : "",
                     timing->median_us(), row.bus_bandwidth(*timing));
}

std::string table_of(std::span<const Row> rows, bool has_mpi, bool is_open) {
  std::string html = fmt::format(
      "<details{}><summary>The figures</summary><table>\n<tr><th>Size<th>Placement<th>Tutti, µs<th>GB/s{}\n",
      is_open ? " open" : "", has_mpi ? "<th>MPI, µs<th>GB/s<th>Speed-up" : "");
  for (const auto& [placement, name] : placements) {
    for (const Row& row : rows) {
      const std::optional<Measurement>& measured = row.*placement;
      if (!measured) continue;
      html += fmt::format("<tr><td>{}<td>{}{}", size_text(row.bytes), name, cells_of(row, measured->tutti));
      const std::optional<double> speedup = measured->speedup();
      if (has_mpi) html += cells_of(row, measured->mpi) + (speedup ? fmt::format("<td>{:.2f}×", *speedup) : "<td>N/A");
      html += '\n';
    }
  }
  return html + "</table></details>\n";
}

std::string section_of(std::span<const Row> rows, bool has_mpi) {
  const std::string title = title_of(rows.front().series);
  const std::string plots =
      draw({title + ": time", "µs", true,
            curves_of(rows, [](const Row&, const Timing& timing) { return timing.median_us(); })}) +
      draw({title + ": bus bandwidth", "GB/s", false,
            curves_of(rows, [](const Row& row, const Timing& timing) { return row.bus_bandwidth(timing); })});
  return fmt::format("<h2>{}</h2>\n{}{}", title, plots, table_of(rows, has_mpi, plots.empty()));
}

std::string summary_of(const Results& results) {
  std::string rows;
  for (const Summary& summary : results.summaries()) {
    for (const auto& [speedups, name] :
         {std::pair(summary.out_of_place, placements[0].name), std::pair(summary.in_place, placements[1].name)}) {
      if (!speedups) continue;
      rows += fmt::format("<tr><td>{}<td>{}<td>{:.2f}×<td>{:.2f}× at {}\n", summary.collective, name,
                          speedups->geometric_mean, speedups->minimum, size_text(speedups->bytes_at_minimum));
    }
  }
  if (rows.empty()) return {};
  return "<h2>MPI's time over Tutti's</h2>\n<div class=wide><table>\n<tr><th>Collective<th>Placement<th>Geometric "
         "mean<th>Least\n" +
         rows + "</table></div>\n";
}

std::string introduction_of(const Options& options, const Job& job, const Results& results) {
  const std::string verdict =
      options.checks == 0    ? "Results were not checked."
      : results.wrong() == 0 ? "The checks found no wrong element in Tutti's results."
                             : fmt::format("<span class=wrong>Tutti gave {} wrong elements.</span>", results.wrong());
  return fmt::format(
      "<p>{}{}, on {}, with buffers from {}. A time is that of the slowest rank, and the median of {}. {}\n",
      escape_markup(job.tutti), job.mpi.empty() ? "" : " beside " + escape_markup(job.mpi),
      launcher::counted(job.ranks, "rank"), options.tutti_memory ? "tutti_mem_alloc" : "malloc",
      launcher::counted(options.rounds, "round"), verdict);
}

}  // namespace

std::string html_page(const Options& options, const Job& job, const Results& results) {
  std::string page = page_head + introduction_of(options, job, results) + summary_of(results);
  for (auto first = results.rows.begin(); first != results.rows.end();) {
    // A collective that was named twice starts again from the smallest size.
    const auto last = std::adjacent_find(first, results.rows.end(), [](const Row& row, const Row& next) {
      return title_of(row.series) != title_of(next.series) || next.bytes <= row.bytes;
    });
    const auto end = last == results.rows.end() ? last : last + 1;
    page += section_of({first, end}, !job.mpi.empty());
    first = end;
  }
  return page + "</html>\n";
}

}  // namespace tutti::bench
