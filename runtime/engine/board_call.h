// Runs Path::boards: `two_shot`'s all-reduce and `direct`'s exchanges on one host, with the bits of their plans.
//
// Each rank lends out a board of shared memory, with an area for every peer. An area passes back and forth between its
// two ranks: whoever holds it takes the data out and puts its own in, while the lines are in its cache. So every line
// that crosses between cores carries data, where a queue also sends each one back empty. Between two steps all ranks
// exchange a short message, which is checked and waited for like any other.
#pragma once

#include "engine/waiter.h"

namespace tutti {

// False, on all ranks and with no buffer changed, where any has no board to spare or is better off without.
bool run_on_boards(Communicator& communicator, Communicator::Turn& turn, const Call& call, const Signature& signature,
                   Runner runner);

}  // namespace tutti
