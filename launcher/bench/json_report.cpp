// The report for programs: one JSON document, described in docs/reference/bench.md.
#include <cstdio>

#include "report.h"
#include "support/json.h"
#include "support/types.h"

namespace tutti::bench {
namespace {

using Json = nlohmann::ordered_json;

// Raised when a field goes or changes its meaning, not when one is added.
constexpr int format_version = 1;

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json timing_json(const Row& row, const Timing& timing) {
  return {{"time_us", timing.median_us()},
          {"algbw_gb_per_s", row.algorithm_bandwidth(timing)},
          {"busbw_gb_per_s", row.bus_bandwidth(timing)},
          {"wrong", or_null(timing.wrong)},
          {"rounds_us", timing.round_us}};
}

Json named_json(const Row& row, const std::vector<NamedTiming>& timings) {
  Json all;
  for (const auto& [name, timing] : timings) all[name] = timing_json(row, timing);
  return all;
}

Json overlap_json(const Row& row, const Measurement& measurement) {
  if (!measurement.overlap) return {};
  return {{"compute", timing_json(row, measurement.overlap->compute)},
          {"together", timing_json(row, measurement.overlap->together)},
          {"hidden_share", or_null(measurement.hidden_share())}};
}

Json measurement_json(const Row& row, const std::optional<Measurement>& measurement) {
  if (!measurement) return {};
  return {{"iterations", measurement->iterations},
          {"tutti", timing_json(row, measurement->tutti)},
          {"mpi", measurement->mpi ? timing_json(row, *measurement->mpi) : Json()},
          {"speedup", or_null(measurement->speedup())},
          {"floors", named_json(row, measurement->floors)},
          {"algorithms", named_json(row, measurement->algorithms)},
          {"overlap", overlap_json(row, *measurement)}};
}

Json speedups_json(const std::optional<Speedups>& speedups) {
  if (!speedups) return {};
  return {{"geometric_mean", speedups->geometric_mean},
          {"minimum", speedups->minimum},
          {"bytes_at_minimum", speedups->bytes_at_minimum}};
}

Json row_json(const Row& row) {
  const Series& series = row.series;
  return {{"collective", series.collective.name},
          {"bytes", row.bytes},
          {"count", row.count},
          {"type", tutti_type_name(series.type)},
          {"op", series.collective.reduces() ? Json(tutti_op_name(series.op)) : Json()},
          {"out_of_place", measurement_json(row, row.out_of_place)},
          {"in_place", measurement_json(row, row.in_place)}};
}

}  // namespace

void print_json(const Options& options, const Job& job, const Results& results) {
  Json document{{"format_version", format_version},
                {"tutti", job.tutti},
                {"mpi", job.mpi.empty() ? Json() : Json(job.mpi)},
                {"ranks", job.ranks},
                {"memory", options.tutti_memory ? "tutti" : "malloc"},
                {"root", or_null(options.root)},
                {"rewrite", options.rewrite},
                {"stream", options.on_stream},
                {"open_receives", options.open_receives},
                {"compress", options.wire == uncompressed ? Json() : Json(wire_names[options.wire])},
                {"results", Json::array()},
                {"speedups", Json::object()}};
  for (const Row& row : results.rows) document["results"].push_back(row_json(row));
  for (const Summary& summary : results.summaries()) {
    document["speedups"][summary.collective] = {{"out_of_place", speedups_json(summary.out_of_place)},
                                                {"in_place", speedups_json(summary.in_place)}};
  }
  for (const MemoryGrowth& growth : results.memory)
    document["memory_growth"].push_back({{"init_bytes", growth.init_bytes}, {"run_bytes", growth.run_bytes}});
  document["wrong"] = options.checks > 0 ? Json(results.wrong()) : Json();
  std::puts(json_text(document, 2).c_str());
}

}  // namespace tutti::bench
