// Measured choices of algorithm for one shape of job, which count in place of the cost model's.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "plan/planner.h"

namespace tutti::plan {

// Hosts are those of a Shape: ranks that do not share memory are on different ones.
struct JobShape {
  int ranks = 0;
  int hosts = 0;
  int fewest_on_a_host = 0;
  int most_on_a_host = 0;

  bool operator==(const JobShape&) const = default;
};

inline JobShape job_shape_of(const Shape& shape) {
  return {shape.size(), shape.host_count(), shape.fewest_on_a_host(), shape.most_on_a_host()};
}

struct TuningRule {
  Collective collective = Collective::all_reduce;
  size_t min_bytes = 0;  // Of Query::bytes. Both ends count.
  size_t max_bytes = 0;
  Algorithm algorithm = Algorithm::direct;

  std::pair<Collective, size_t> start() const { return {collective, min_bytes}; }
  bool covers(Collective other, size_t bytes) const {
    return other == collective && min_bytes <= bytes && bytes <= max_bytes;
  }
};

struct TuningTable {
  JobShape job;
  std::vector<TuningRule> rules;  // In the order of their starts. No two overlap.

  // For Query::forced. Nothing for a group of another shape, an uneven call, or a size without a rule.
  std::optional<Algorithm> find(const Query& query, const Shape& shape) const {
    if (query.uneven || job != job_shape_of(shape)) return std::nullopt;
    const std::pair<Collective, size_t> wanted(query.collective, query.bytes);
    const auto later = std::partition_point(rules.begin(), rules.end(),
                                            [&](const TuningRule& rule) { return rule.start() <= wanted; });
    if (later == rules.begin() || !later[-1].covers(query.collective, query.bytes)) return std::nullopt;
    return later[-1].algorithm;
  }

  // Query::forced comes first. So does compression, which the table has not measured.
  Choice choose(Query query, const Shape& shape, const Machine& machine) const {
    const std::optional<Algorithm> tuned = query.forced ? std::nullopt : find(query, shape);
    if (tuned && !choose_compression(query, shape, machine)) query.forced = tuned;
    return plan::choose(query, shape, machine);
  }
};

}  // namespace tutti::plan
