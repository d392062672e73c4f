#include "nesting.h"

#include "bootstrap/launch.h"
#include "support/environment.h"

namespace tutti::launcher {

bool is_within_rank() {
  // The shell of `srun --pty` is where people start jobs on the whole allocation.
  if (!variable("SLURM_PTY_PORT").empty()) return !variable("OMPI_COMM_WORLD_SIZE").empty();
  return was_started_by_mpi_launcher() || std::atoi(variable("SLURM_STEP_NUM_TASKS").c_str()) > 1;
}

bool is_within_slurm_step() { return !variable("SLURM_STEP_NUM_TASKS").empty(); }

void leave_outer_job() {
  if (has_tracker_of_outer_job()) unsetenv("TUTTI_TRACKER");
  for (const char* name :
       {"RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_USE_AGENT_STORE"}) {
    unsetenv(name);
  }
}

}  // namespace tutti::launcher
