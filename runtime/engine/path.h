// The ways to run a plan on host buffers. All give the same bits.
#pragma once

#include "call/call.h"
#include "plan/planner.h"

namespace tutti {

enum class Path : uint8_t {
  interpreter,
  short_call,  // Its messages are the interpreter's, so ranks may differ in taking it.
  boards,      // All ranks take it, or none.
};

inline constexpr size_t short_scratch_bytes = 16 << 10;

struct PreparedPlan;

Path choose_path(const Call& call, const PreparedPlan& prepared, const plan::Shape& shape,
                 const plan::Machine& machine);

}  // namespace tutti
