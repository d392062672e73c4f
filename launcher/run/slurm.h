// What `tutti run` must know of Slurm besides srun's options: its nodes, how it deals out tasks, and its steps.
//
// srun deals ranks out in blocks or in turns wherever that gives their places. It needs --distribution=arbitrary where
// the hosts are out of Slurm's order or their counts follow no such pattern, and where nodes that differ have fewer
// CPUs than ranks. If ranks still land elsewhere than asked, the program does not start.
#pragma once

#include "host_options.h"

namespace tutti::launcher {

bool is_within_slurm_step();

// Slurm writes 2, 2, 2, 1 as "2(x3),1".
std::vector<int> expand_slurm_counts(const std::string& list);

// Throws a UsageError where a host is no node that the job can have.
HostOptions slurm_host_options(const Job& job, const std::string& file_path);

// For a task: HostOptions::slurm_layout as it has turned out.
std::string layout_of_this_step();

// Sends the signal to every process of the step that this srun has started, which srun itself does for few signals.
// False where there is no such step, or not yet.
bool signal_slurm_step(const std::string& srun_path, pid_t srun, int number);

// The name itself, unless only Slurm knows it: then that node's NodeAddr.
std::string address_of_slurm_node(const std::string& name);

}  // namespace tutti::launcher
