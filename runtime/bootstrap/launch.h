// Which world the user started: reads the variables of launchers, which the configuration's settings may hold too.
//
// The innermost launcher counts. Where lineage.h cannot tell which that is, the order from the outside is srun, mpirun,
// torchrun. These are no new launcher: a script that copies its launcher's numbers into RANK and WORLD_SIZE, a new
// MASTER_PORT, and a bare WORLD_SIZE=1 under mpirun. A program that has started MPI meets through it under srun and
// under unknown launchers, and one that only links an MPI does so under both pmix and pmi2.
//
// A process that would be alone is refused where a variable such as LOCAL_RANK, PMI_RANK, SLURM_PROCID or RANK_SIZE
// says that there are several ranks, unless that variable belongs to a job around its launcher.
//
// A rank's child is refused, or is alone where the world has one rank. It is a worker in its own right if it has
// another TUTTI_TRACKER than its parent, or the same with another RANK. So a worker that starts its own replacement
// gives it a RANK. A TUTTI_TRACKER that was given to one rank does not count for a launcher that this rank starts. A
// process that has joined once may always init again, and a script may run one program after another.
#pragma once

#include <tutti/tutti.h>

#include <optional>
#include <string>
#include <vector>

#include "bootstrap/seat.h"
#include "support/module.h"

namespace tutti {

enum class Launcher : uint8_t {
  none,
  open_mpi,
  mpich,
  other_mpi,  // It gives PMI or PMIx, or the program has started MPI without a launcher that Tutti knows.
  slurm,
  torchrun,  // Or whatever else set RANK and WORLD_SIZE.
};

// Where ranks find the tracker that rank 0 runs.
struct Master {
  std::string host;
  int port = 0;
  bool has_all_ranks = false;
  std::string run;  // Differs between neighbouring jobs, and between restarts.
};

struct LaunchedWorld {
  enum class Way : uint8_t { alone, mpi, tracker, master };

  Way way = Way::alone;
  Launcher launcher = Launcher::none;
  int rank = TUTTI_NO_RANK;  // These two are as the launcher says, and at a tracker as RANK and WORLD_SIZE do.
  int size = 0;              // 0: unknown.
  Master master;
  Seat seat;
  Seat tracker_seat;
  bool is_child_of_rank = false;
  bool prefers_mpich = false;         // The launcher speaks PMI, and not PMIx.
  std::string objection_to_one_rank;  // The sentence for an MPI that turns out to have one rank, if that is wrong.
};

// With what this process could join an MPI's world.
struct MpisAtHand {
  bool is_linked = false;  // The program has an MPI of its own.
  bool is_started = false;
  std::optional<std::vector<std::string>> module_folders;  // For find_mpi_module. Without them none is loaded.
};

// Tutti's module for MPICH or Open MPI. That it is there is not enough: a wheel's need not find its MPI. This loads the
// MPI, so call it only before using that, or in a child process.
Module find_mpi_module(bool is_mpich, std::span<const std::string> folders);

// `overrides` is as tutti_config_t::settings. Throws where the variables are incomplete or contradict each other.
LaunchedWorld find_launched_world(const char* const* overrides, const MpisAtHand& mpis);

// Whether TUTTI_TRACKER is that of a job in which this process or an ancestor is a rank.
bool has_tracker_of_outer_job();

const char* launcher_name(Launcher launcher);

}  // namespace tutti
