// What a thread asks for between ncclGroupStart and ncclGroupEnd is held until the end. Anything else runs at once.
#pragma once

#include "calls.h"
#include "failure.h"
#include "tasks.h"

namespace tutti::nccl {

// The calls are prepared. Those that the group call takes are left empty.
void submit(std::span<Call> calls);
Result submit(const std::vector<Task>& tasks);

// In a catch block: makes the open group call, if there is one, run nothing and end with this failure.
void spoil_group_call();

// `guarded`, for the functions that a group call can hold.
template <typename Body>
Result groupable(const char* function, Body body) noexcept {
  return guarded(function, [&] {
    try {
      return body();
    } catch (...) {
      spoil_group_call();
      throw;
    }
  });
}

Result submit(const char* function, const Arguments& arguments) noexcept;

}  // namespace tutti::nccl
