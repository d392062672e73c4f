// Sends and receives on host buffers that progress together.
#pragma once

#include <tutti/tutti.h>

#include <span>

#include "engine/waiter.h"

namespace tutti {

// Gives each of the checked requests its place in its link's order. `out` has room for all of them, and must then be
// run. A rank's sends to itself get no link, and pair with its receives in order.
void issue_batch(Communicator& communicator, std::span<const tutti_transfer_t> requests, std::span<Transfer> out);

// Blocks until all are done. Any failure fails the group, and its first cause is thrown.
void run_batch(Communicator& communicator, std::span<Transfer> transfers, Runner runner);

}  // namespace tutti
