// Finds the module that suits the program's MPI, or else its launcher's.
#pragma once

#include "bootstrap/launch.h"
#include "bootstrap/mpi_module.h"
#include "support/settings.h"

namespace tutti {

// Throws where there is none.
const MpiModule& load_mpi_module(const LaunchedWorld& world, const Settings& settings);

// An MPI that does not understand its launcher makes each process a world of its own, and says nothing.
void refuse_wrong_launcher(const LaunchedWorld& world, int mpi_world_size);

MpisAtHand find_mpis_at_hand(const Settings& settings);

// Lets waits advance an MPI library that the program has loaded, under whichever bootstrap.
void keep_loaded_mpi_moving(const Settings& settings);

}  // namespace tutti
