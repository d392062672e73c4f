// The timing loop and the check, which are the same code for every contender.
#pragma once

#include "contender.h"
#include "options.h"
#include "results.h"

namespace tutti::bench {

// Collective on the world. `mpi` may be null.
Measurement measure(const Call& call, const Options& options, Contender& tutti, Contender* mpi);

}  // namespace tutti::bench
