// Runs a collective on device buffers, with the plans and passes of the host path, and therefore with its bits.
#pragma once

#include "engine/call.h"
#include "engine/gpu/exchange.h"

namespace tutti {

// For a stream's progress thread, once the call's kernel has arrived. The queue has plan::scratch_limit_bytes of
// scratch memory. Blocks until all stages have run. Any failure fails the group, and its first cause is thrown.
void run_device_collective(Communicator& communicator, const Call& call, const Ticket& ticket, const Workplace& place);

}  // namespace tutti
