// `tutti run` within a job that another launcher started.
#pragma once

namespace tutti::launcher {

// Whether mpirun or srun started this process as a rank. Open MPI's mpirun refuses to run there, and srun would put
// the ranks of each copy on all nodes.
bool is_within_rank();
bool is_within_slurm_step();

// Unsets the variables by which the new ranks would take themselves for members of that job.
void leave_outer_job();

}  // namespace tutti::launcher
