// The pinned host memory through which a stream's kernels and its progress thread talk.
//
// A call is one launch. Its kernel announces the call's number, then runs the stages that the progress thread posts for
// that number, until one says `end`. Each block runs its share of every stage, in order, and blocks never wait for each
// other: the host posts a stage only when all blocks have finished those that it depends on.
//
// A launch holds nothing that changes from one run to the next, so a graph can replay it.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <cstdint>

#include "gpu/operand.h"

namespace tutti::kernels::gpu {

constexpr uint32_t kMaxBlocks = 16;
constexpr uint32_t kBlockThreads = 256;
constexpr uint32_t kStageSlots = 64;
// More than the kernels that a GPU runs at once.
constexpr uint32_t kArrivalSlots = 256;
constexpr uint32_t kInlineOperands = 2;

enum class StageKind : uint32_t { copy, scale, reduce, end };

// Its addresses are the device's.
struct Stage {
  StageKind kind;
  uint32_t operand_count;
  void* out;
  size_t count;                       // Bytes in a copy, else elements.
  Operand operands[kInlineOperands];  // If there are more, they are all in Mailbox::operands.
  tutti_type_t type;
  tutti_op_t op;
  uint64_t scalar;
  uint32_t total_terms;
};

// A label is the low half of a slot's running number, from 1, above a call's number. Writing it publishes the slot.
constexpr int kLabelShift = 32;

struct Mailbox {
  // Written by the host.
  struct alignas(128) Slot {
    uint64_t label;
    Stage stage;
  } slots[kStageSlots];
  Operand operands[kMaxOperands];
  // Once it is set, every kernel leaves instead of waiting.
  alignas(64) uint64_t aborted;

  // Written by the device.
  alignas(64) uint64_t arrivals[kArrivalSlots];  // Labels.
  struct alignas(64) Cursor {
    uint64_t finished_stages;
  } cursors[kMaxBlocks];
};

// The kernel's argument.
struct Launch {
  Mailbox* mailbox;
  // In device memory. Graphs can run beside each other, so kernels draw their place among the arrivals from it.
  uint32_t* arrival_count;
  uint32_t call;
};

// The address of the kernel, in a module that is built with CUDA or HIP. A launch without a mailbox does nothing.
const void* stage_kernel();

}  // namespace tutti::kernels::gpu
