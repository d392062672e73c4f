// The kernel that runs a call's stages, for nvcc and hipcc. All its blocks must be resident at once.
#include "gpu/stages.h"

namespace tutti::kernels::gpu {
namespace {

// Operands are looked up for every pack, which is too often to cross the bus.
constexpr uint32_t kSharedOperands = 1024;

__global__ void __launch_bounds__(kBlockThreads) run_stages(Launch launch) {
  __shared__ Poll found;
  __shared__ Stage stage;
  __shared__ Operand shared_operands[kSharedOperands];
  if (launch.mailbox == nullptr) return;

  const uint32_t block = blockIdx.x;
  const uint32_t lane = threadIdx.x;
  const Thread thread{size_t{block} * kBlockThreads + lane, size_t{gridDim.x} * kBlockThreads};
  if (thread.index == 0) announce(launch);
  for (bool has_ended = false; !has_ended;) {
    uint64_t finished = 0;
    if (lane == 0) {
      Poll result = Poll::nothing;
      while (result == Poll::nothing) result = poll(launch, block, finished);
      if (result == Poll::stage) stage = launch.mailbox->slots[finished % kStageSlots].stage;
      found = result;
    }
    __syncthreads();
    if (found == Poll::aborted) return;
    has_ended = stage.kind == StageKind::end;

    const Operand* operands = operands_of(stage, *launch.mailbox);
    if (stage.operand_count <= kSharedOperands) {
      for (uint32_t i = lane; i < stage.operand_count; i += kBlockThreads) shared_operands[i] = operands[i];
      operands = shared_operands;
    }
    __syncthreads();
    run_stage(stage, operands, thread);
    // Every thread's results reach the host before the cursor does.
    __threadfence_system();
    __syncthreads();
    if (lane == 0) acknowledge(launch, block, finished);
  }
}

}  // namespace

const void* stage_kernel() { return reinterpret_cast<const void*>(&run_stages); }

}  // namespace tutti::kernels::gpu
