// What one thread of any launch does.
#pragma once

#include "gpu/batch_walk.h"
#include "gpu/fused_collective.h"
#include "gpu/launches.h"
#include "gpu/plan_walk.h"

namespace tutti::kernels::gpu {

// A block's shared memory. It need not be cleared.
union Room {
  Operand local[few_operands];
  FusedRoom fused;
  ProgramRoom program;
};

template <class Block>
TUTTI_DEVICE void run_local(const Block& block, Operand* operands, const LocalWork& work) {
  if (work.count == 0) return;
  const size_t bytes = work.kind == LocalWork::Kind::copy ? work.count : work.count * element_bytes(work.type);
  for (uint32_t i = block.lane(); i < work.operand_count; i += block.lanes())
    operands[i] = {block.reach(work.operands[i].data, bytes), work.operands[i].terms};
  block.any(false);
  const Thread thread{size_t{block.index()} * block.lanes() + block.lane(), size_t{block.count()} * block.lanes()};
  void* out = block.reach(work.out, bytes);
  if (work.kind == LocalWork::Kind::copy) return copy(out, operands[0].data, work.count, thread);
  if (work.kind == LocalWork::Kind::reduce)
    return reduce({out, operands, work.operand_count, work.count, work.operand_count, work.type, work.op}, thread);
  scale(work.type, out, operands[0].data, {block.reach(work.scalar.address, 1), work.scalar.bits}, work.count, thread);
}

template <class Block>
TUTTI_DEVICE void run_kernel(const Block& block, Room& room, const Argument& argument) {
  switch (argument.kernel) {
    case Kernel::local:
      return run_local(block, room.local, argument.work);
    case Kernel::fused:
      return FusedCollective<Block>(block, room.fused, argument.fused).run();
    case Kernel::plan:
      return PlanWalk<Block>(block, room.program, argument.plan).run();
    case Kernel::batch:
      return BatchWalk<Block>(block, room.program, argument.batch).run();
  }
}

}  // namespace tutti::kernels::gpu
