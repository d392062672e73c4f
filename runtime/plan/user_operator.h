// Fits a plan to a program's own operator, which the engine calls only in `reduce` steps.
//
// Such a step folds its operands from the left. If the operator does not commute, every partial result must cover
// neighbouring ranks, wherever those are. So a reduce_scatter then has a message for every pair of ranks, or goes
// through rank 0.
#pragma once

#include "plan/plan.h"

namespace tutti::plan {

// Turns each recv_reduce into a receive into further scratch, and a `reduce` in a round of its own straight after.
// The operand that the lower rank held comes first. So partners get the same bits, and sums of neighbouring ranges of
// ranks stay in rank order.
Plan receive_then_reduce(const Plan& plan, int rank);

}  // namespace tutti::plan
