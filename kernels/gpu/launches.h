// The kernels, and what each takes.
//
// A kernel's body is a template over a `Block`, which a GPU and the emulated device each provide:
//   index(), count()       This block among those of the launch.
//   lane(), lanes()        This thread among those of the block. There are at least 32.
//   any(bool)              A barrier for the block's threads. Whether any of them passed true.
//   pause()                One turn of a wait, which may have barriers between its turns.
//   nanoseconds()          The GPU's own clock.
//   reach(pointer, bytes)  Where a device address can be followed. On a GPU that is the address itself.
//   pauses_between_looks   How often a wait reads the abort flag, which is far away in host memory.
#pragma once

#include "gpu/fused.h"
#include "gpu/program.h"

namespace tutti::kernels::gpu {

// With 512 a thread has too few registers for the fused kernel.
constexpr uint32_t block_threads = 384;

// Work that waits for nothing, and so may fill the GPU.
struct LocalWork {
  enum class Kind : uint32_t { copy, scale, reduce };

  Kind kind;
  uint32_t operand_count;
  void* out;
  size_t count;  // Bytes in a copy, else elements.
  Operand operands[few_operands];
  tutti_type_t type;
  tutti_op_t op;
  Scalar scalar;
};

// All the blocks of the last three must be resident at once.
enum class Kernel : uint32_t { local, fused, plan, batch };

// With all zeros a launch does nothing.
struct Argument {
  Kernel kernel;
  union {
    LocalWork work;
    FusedCall fused;
    PlanCall plan;
    BatchCall batch;
  };
};

}  // namespace tutti::kernels::gpu
