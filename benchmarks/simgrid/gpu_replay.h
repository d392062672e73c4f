// Replays a GPU call in SimGrid: every block of every rank walks its plan on its windows, slice by slice.
// SimGrid gets the speeds and latencies, and none of the model's formulas. None of those values is measured.
// Flows share links max-min fairly. No switch or GPU memory limits anything, ranks start together, and nothing jitters.
// The launch is left out, and so is the gain from fusing a receive with the next send.
#pragma once

#include "plan/gpu.h"

namespace tutti::plan {

// Nanoseconds until the last block is done. Peers on a host are mapped, and the network does not reduce.
double simulate_on_gpus(const Query& query, const GpuChoice& chosen, const Shape& shape, const GpuMachine& machine);

}  // namespace tutti::plan
