// Runs any plan on host buffers, over any links.
#pragma once

#include "engine/waiter.h"

namespace tutti {

// Blocks until this rank's part is done. Messages carry `signature`, which may be that of a call that this one is part
// of. Any failure fails the group, and its first cause is thrown.
void interpret(Communicator& communicator, Communicator::Turn& turn, const Signature& signature, const Call& call,
               const Decision& decision, Runner runner);

}  // namespace tutti
