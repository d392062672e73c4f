// Runs a collective on host buffers: the interpreter of plans.
#pragma once

#include "engine/call.h"
#include "engine/waiter.h"

namespace tutti {

// Blocks until this rank's part is done. Any failure fails the group, and its first cause is thrown.
void run_collective(Communicator& communicator, const Call& call, const Ticket& ticket, Runner runner);

// Runs a call of the runtime's own as part of another, whose turn is held and whose signature its messages carry.
void run_within(Communicator& communicator, Communicator::Turn& turn, const Signature& outer, const Call& call,
                Runner runner);

}  // namespace tutti
