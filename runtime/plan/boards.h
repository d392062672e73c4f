// Which calls the engine runs on boards of shared memory, in place of their plans' messages. Both it and the cost model
// ask here.
#pragma once

#include "plan/planner.h"

namespace tutti::plan {

// Every rank talks to every other in each step.
inline constexpr int most_board_ranks = 16;

bool runs_on_boards(const Query& query, Algorithm algorithm, const Shape& shape, const Machine& machine);

}  // namespace tutti::plan
