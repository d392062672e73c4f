// The pinned host memory through which a stream's kernels and its progress thread talk.
//
// A call is one or more launches. The first announces the call's number. Each launch runs the stages that the
// progress thread posts for that number, until one says `end` or `fail`. Each block runs its share of every stage, in
// order, and blocks never wait for each other: the host posts a stage only when all have finished those that it depends
// on.
//
// Between two launches the stream waits for the gate to be open, which keeps no multiprocessor busy.
//
// A launch holds nothing that changes from one run to the next, so a graph can replay it.
#pragma once

#include <tutti/tutti.h>

#include <cstddef>
#include <cstdint>

#include "gpu/operand.h"

namespace tutti::kernels::gpu {

constexpr uint32_t max_blocks = 16;
constexpr uint32_t stage_slots = 64;
// More than the kernels that a GPU runs at once.
constexpr uint32_t arrival_slots = 256;
constexpr uint32_t inline_operands = 2;

constexpr uint32_t outputs_per_launch = 16;

// `split` and `divide` are the two ends of an integer average.
enum class StageKind : uint32_t { copy, scale, reduce, split, divide, end, fail };

// Its addresses are the device's.
struct Stage {
  StageKind kind;
  uint32_t operand_count;
  void* out;
  size_t count;                       // Bytes in a copy, else elements.
  Operand operands[inline_operands];  // If there are more, they are all in StagePage::operands.
  tutti_type_t type;
  tutti_op_t op;
  Scalar scalar;
  uint32_t total_terms;
};

// A label is the low half of a slot's running number, from 1, above a call's number. Writing it publishes the slot.
constexpr int label_shift = 32;

struct StagePage {
  // Written by the host.
  struct alignas(128) Slot {
    uint64_t label;
    Stage stage;
  } slots[stage_slots];
  Operand operands[max_operands];
  // Once it is set, every kernel leaves instead of waiting.
  alignas(64) uint64_t aborted;
  uint32_t gate;  // Open at 0, and closed just below.

  // Written by the device.
  alignas(64) uint64_t arrivals[arrival_slots];  // Labels.
  struct alignas(64) Cursor {
    uint64_t finished_stages;
  } cursors[max_blocks];
};

// The stage kernel's argument.
struct StageLaunch {
  StagePage* page;
  // In device memory. Graphs can run beside each other, so calls draw their place among the arrivals from it.
  // Null in every launch but the first.
  uint64_t* arrival_count;
  uint32_t call;
  uint64_t* leaving_blocks;  // In device memory.
  // Only the last launches have any, so that they are still to come when the call fails.
  FloatOutput outputs[outputs_per_launch];
};

}  // namespace tutti::kernels::gpu
