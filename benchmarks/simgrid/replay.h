// Replays all ranks' plans in SimGrid, on a two-level fat tree with full bisection and 16 hosts to a switch.
// SimGrid gets Machine's constants and none of the model's formulas: it finds contention and waiting by itself.
// Flows share links max-min fairly, and each rank has a core. Uneven hosts and `in_network` are not simulated. Ideal
// flows do not pay the model's deliberate penalties for many peers and for changing flows.
#pragma once

#include "plan/planner.h"

namespace tutti::plan {

// Nanoseconds until the last rank is done. SimGrid runs once in a process, so this forks.
double simulate(const Query& query, const Choice& choice, const Shape& shape, const Machine& machine);

}  // namespace tutti::plan
