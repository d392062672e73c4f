// From the times of the algorithms to the rules of a tuning table.
#pragma once

#include <span>

#include "plan/tuning.h"
#include "results.h"

namespace tutti::bench {

// The fastest algorithm among those that beat the default beyond noise: by a tenth, and in nearly every round.
std::optional<plan::Algorithm> clear_winner(const Measurement& measurement);

struct Finding {
  size_t bytes;  // Of plan::Query.
  std::optional<plan::Algorithm> winner;
};

// Findings come by rising size. Each reaches halfway to its neighbours on a logarithmic scale, and the outermost as
// far outwards as inwards.
std::vector<plan::TuningRule> rules_from(plan::Collective collective, std::span<const Finding> findings);

}  // namespace tutti::bench
