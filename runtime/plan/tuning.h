// Measured choices of algorithm for one shape of job, which count in place of the cost model's.
#pragma once

#include <optional>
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
};

struct TuningTable {
  JobShape job;
  std::vector<TuningRule> rules;  // No two overlap.

  // For Query::forced. Nothing for a group of another shape, an uneven call, or a size without a rule.
  std::optional<Algorithm> find(const Query& query, const Shape& shape) const {
    if (query.uneven || job != job_shape_of(shape)) return std::nullopt;
    for (const TuningRule& rule : rules) {
      if (rule.collective == query.collective && rule.min_bytes <= query.bytes && query.bytes <= rule.max_bytes)
        return rule.algorithm;
    }
    return std::nullopt;
  }
};

}  // namespace tutti::plan
