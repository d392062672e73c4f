// A job as `tutti run` plans, starts and watches it.
//
// The launcher is the first of these that applies:
// - none, where all ranks are on this host and `tutti run` is itself a rank of mpirun or one of several tasks of srun;
// - srun, where SLURM_JOB_ID is set. Its --mpi is pmix or pmi2 if that suits Tutti's MPI, and else none, unless
//   SLURM_MPI_TYPE says otherwise. Within a step, the job shares that step's CPUs;
// - none, where all ranks are on this host and there is no mpirun for which Tutti has a module;
// - the mpirun or mpiexec on PATH.
// Without a launcher, the ranks meet at a tracker on loopback. They never join a job around `tutti run`, but do meet at
// a TUTTI_TRACKER that the user has set for mpirun or srun, except under --respawn.
#pragma once

#include "../process.h"
#include "messages.h"

namespace tutti::launcher {

struct Job {
  Orders orders;
  std::vector<std::string> hosts;  // By rank. Empty: the launcher chooses.
  std::string launcher_path;       // Empty for local ranks.
  Arguments launcher_options;
  Arguments host_options;             // The launcher's.
  std::vector<std::string> exported;  // Names of variables, besides those that always go to the ranks.
  bool oversubscribes = false;
  bool survives = false;
  int replacements = 0;

  bool has_own_tracker() const { return orders.launcher == LauncherKind::local || replacements > 0; }
  bool outlives_a_rank() const { return survives || replacements > 0; }
};

// Sets the launcher's path and kind. `choice` is the value of --launcher.
void choose_launcher(Job& job, const std::string& choice);

// The launcher's command, or one for each local rank. Variables appear by name, never by value.
std::vector<Arguments> commands_of(const Job& job);

// Runs the job until nothing of it is left, says why it failed, and returns the exit code for `tutti run`.
int supervise(Job job);

}  // namespace tutti::launcher
