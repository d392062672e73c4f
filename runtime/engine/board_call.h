// Runs Path::boards: `two_shot`'s all-reduce and `direct`'s exchanges on one host, with the bits of their plans.
#pragma once

#include "engine/waiter.h"

namespace tutti {

// False, on all ranks and with no input changed, where any has no board to spare or is better off without.
bool run_on_boards(Communicator& communicator, Communicator::Turn& turn, const Call& call, const Signature& signature,
                   Runner runner);

}  // namespace tutti
