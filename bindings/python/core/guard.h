// Keeps a group's later calls from passing for one that raised. Everything here needs the GIL, but `count_step`.
//
// A guard wraps a function whose first argument is a group. It stands outside nanobind's own checks, and is not written
// in Python, where a KeyboardInterrupt can come between any two instructions. If the function raises:
//   - before its first step, it uses up one number;
//   - between two steps, it fails the group, whose other ranks are waiting in the next;
//   - in a step or after the last, it has had its numbers.
// A step is a collective of the C API, or a guarded function on the same group.
#pragma once

#include <array>

#include "errors.h"

namespace tutti::python {

// In place of a number of steps. A send or receive has no number, so one that raises fails the group.
constexpr int transfer_steps = -1;

nb::object guard(nb::handle function, int steps);

// Right before a collective of the C API, which uses up its number whatever it returns.
void count_step() noexcept;

// An exception as other ranks learn of it. Without memory for its text, its type is the reason.
std::array<char, 1024> reason_for(const char* prefix, nb::handle type, nb::handle value) noexcept;

// tutti_group_refuse. Code that runs within Tutti may only abort, and so does that.
tutti_result_t refuse_next(tutti_group_t group, const char* reason) noexcept;

}  // namespace tutti::python
