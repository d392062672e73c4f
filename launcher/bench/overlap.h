// How much of an all-reduce a host stream hides behind the program's own work.
#pragma once

#include "measure.h"

namespace tutti::bench {

// Collective on the world. Times the blocking call, arithmetic that takes as long, and the two together.
Measurement measure_overlap(const Call& call, const Options& options, Contender& tutti);

}  // namespace tutti::bench
