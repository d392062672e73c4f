// The parts of the benchmark. Each prints a table, and a line for its target if it has one.
#pragma once

#include "gpu_kit/rig.h"

namespace tutti::gpu_kit {

void time_reductions(const Rig& rig);
void time_one_rank(const Rig& rig);
void time_graph_replay(const Rig& rig);
void time_messages(const Rig& rig);
void time_staged_path(const Rig& rig);
void deregister_beside_a_call(const Rig& rig);
void sweep_collectives(const Rig& rig);

}  // namespace tutti::gpu_kit
