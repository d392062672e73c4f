// Runs a collective on device buffers, with the plans and passes of the host path, and therefore with its bits.
#pragma once

#include "call/call.h"
#include "engine/gpu/exchange.h"

namespace tutti {

// A queue's scratch memory: a plan's, and as much again for the limbs of an integer average.
inline constexpr size_t device_scratch_bytes = 2 * plan::scratch_limit_bytes;

// For a stream's own thread, once the call's kernel has arrived.
// Blocks until all stages have run. Any failure fails the group, and its first cause is thrown.
void run_device_collective(Communicator& communicator, const Call& call, const Ticket& ticket, const Workplace& place);

}  // namespace tutti
