// The device's side of gpu/mailbox.h, as steps that never wait. One source for nvcc, for hipcc, and for a C++ compiler
// that builds an emulated device.
#pragma once

#include "gpu/bodies.h"
#include "gpu/mailbox.h"

namespace tutti::kernels::gpu {

// Acquire: pairs with the host's release of a label or of the abort flag.
TUTTI_HOST_DEVICE uint64_t read_signal(const uint64_t& word) {
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  const uint64_t value = *static_cast<const volatile uint64_t*>(&word);
  __threadfence_system();
  return value;
#else
  return __atomic_load_n(&word, __ATOMIC_ACQUIRE);
#endif
}

// Release: pairs with the host's acquire of an arrival or a cursor.
TUTTI_HOST_DEVICE void write_signal(uint64_t& word, uint64_t value) {
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  __threadfence_system();
  *static_cast<volatile uint64_t*>(&word) = value;
#else
  __atomic_store_n(&word, value, __ATOMIC_RELEASE);
#endif
}

// One thread of a launch calls it. Whatever preceded the call on its stream has ended by then.
TUTTI_HOST_DEVICE void announce(const Launch& launch) {
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  const uint64_t earlier = atomicAdd(launch.arrival_count, 1u);
#else
  // Relaxed: the count carries no data.
  const uint64_t earlier = __atomic_fetch_add(launch.arrival_count, 1u, __ATOMIC_RELAXED);
#endif
  write_signal(launch.mailbox->arrivals[earlier % kArrivalSlots], (earlier + 1) << kLabelShift | launch.call);
}

enum class Poll : uint32_t { nothing, stage, aborted };

// Looks for a block's next stage, which is in the slot for `finished`. The cursor is read anew each time, since the
// kernel of another call may be moving it.
TUTTI_HOST_DEVICE Poll poll(const Launch& launch, uint32_t block, uint64_t& finished) {
  const Mailbox& mailbox = *launch.mailbox;
  finished = read_signal(mailbox.cursors[block].finished_stages);
  const uint64_t label = read_signal(mailbox.slots[finished % kStageSlots].label);
  if (label == ((finished + 1) << kLabelShift | launch.call)) return Poll::stage;
  return read_signal(mailbox.aborted) != 0 ? Poll::aborted : Poll::nothing;
}

TUTTI_HOST_DEVICE const Operand* operands_of(const Stage& stage, const Mailbox& mailbox) {
  return stage.operand_count <= kInlineOperands ? stage.operands : mailbox.operands;
}

TUTTI_HOST_DEVICE void run_stage(const Stage& stage, const Operand* operands, Thread thread) {
  switch (stage.kind) {
    case StageKind::copy:
      return copy(stage.out, operands[0].data, stage.count, thread);
    case StageKind::scale:
      return scale(stage.type, stage.out, operands[0].data, &stage.scalar, stage.count, thread);
    case StageKind::reduce:
      return reduce({stage.out, operands, stage.operand_count, stage.count, stage.total_terms, stage.type, stage.op},
                    thread);
    case StageKind::end:
      return;
  }
}

// One thread of a block calls it, when all of them have run the stage that poll() found.
TUTTI_HOST_DEVICE void acknowledge(const Launch& launch, uint32_t block, uint64_t finished) {
  write_signal(launch.mailbox->cursors[block].finished_stages, finished + 1);
}

}  // namespace tutti::kernels::gpu
