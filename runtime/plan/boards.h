// Which calls the engine runs on boards of shared memory, in place of their plans' messages. Both it and the cost model
// ask here.
#pragma once

#include <cstdlib>
#include "plan/planner.h"

namespace tutti::plan {

// Every rank talks to every other in each step.
inline constexpr int most_board_ranks = 16;

// `bytes` is Query::bytes, of an even call.
inline bool runs_on_boards(Collective collective, Algorithm algorithm, size_t bytes, const Shape& shape,
                           const Machine& machine) {
  if (shape.host_count() > 1 || shape.size() > most_board_ranks) return false;
  if (getenv("K_OFF")) return false;
  if (collective == Collective::all_reduce) return algorithm == Algorithm::two_shot && bytes > 0;
  (void)machine;
  if (algorithm != Algorithm::direct || bytes <= 2048) return false;
  return collective == Collective::broadcast || collective == Collective::reduce_scatter || collective == Collective::all_gather || collective == Collective::all_to_all;
}

}  // namespace tutti::plan
