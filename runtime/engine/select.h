// The one table that chooses how a call runs. Pure, so `tutti plan` shows what the runtime does.
//
// The messages of all executors carry the same signature. Uneven calls, PreMulSum and user operators on host buffers
// always take `messages`.
#pragma once

#include "call/kind.h"
#include "plan/planner.h"

namespace tutti {

// All give the bits of the call's plan.
enum class Executor : uint8_t {
  local_kernel,
  fused_kernel,
  plan_kernel,
  shared_board,  // All ranks take a board, or none.
  relayed_boards,
  short_messages,  // They are those of `messages`, so ranks may differ in this.
  messages,
};

inline constexpr size_t short_scratch_bytes = 16 << 10;

// What the choice goes by.
struct Situation {
  CallKind kind = CallKind::all_reduce;
  size_t bytes = 0;      // As in plan::Query.
  bool is_plain = true;  // The operator is a kernel's alone: no PreMulSum, and none of the program's.
  int ranks = 1;

  bool is_on_gpu = false;
  bool gpus_map_each_other = false;

  // On host buffers.
  const plan::Shape* shape = nullptr;
  const plan::Machine* machine = nullptr;
  const plan::Choice* choice = nullptr;
  const plan::Plan* plan = nullptr;  // This rank's.
};

struct ExecutorRow {
  Executor executor;
  const char* name;
  const char* description;
  bool (*applies)(const Situation&);
};

// The first row that applies.
const ExecutorRow& select_executor(const Situation& situation);

}  // namespace tutti
