// Runs a collective on host buffers, by the path that its plan allows.
#pragma once

#include "call/call.h"
#include "engine/waiter.h"

namespace tutti {

// Blocks until this rank's part is done. Any failure fails the group, and its first cause is thrown.
void run_collective(Communicator& communicator, const Call& call, const Ticket& ticket, Runner runner);

}  // namespace tutti
