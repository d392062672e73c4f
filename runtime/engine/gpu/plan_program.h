// Compiles a plan into the program that a kernel walks. Pure.
//
// A block copies a program that fits ProgramRoom (gpu/slice.h), about 45 rounds of a ring, into its shared memory. It
// reads a longer one over PCIe, which the cost model does not price.
#pragma once

#include <functional>

#include "engine/gpu/program_tables.h"
#include "plan/planner.h"

namespace tutti {

struct PlanProgram : ProgramTables<kernels::gpu::PlanStep, kernels::gpu::PlanOperand> {
  // Gives a flow to the peer with its route, and whether it uses buffers in place. The rank itself stands for the
  // network.
  using FlowTo = std::function<kernels::gpu::Flow(int peer)>;

  // Its rounds follow those that are there. A barrier's carry only the signature.
  void append(const plan::Plan& plan, plan::Collective collective, const plan::Role& role, const FlowTo& flow_to);

  uint32_t network_steps = 0;
};

}  // namespace tutti
