// Result codes and bad arguments become PyTorch's exceptions. Any thread may call, with or without the GIL.
#pragma once

#include <c10/util/Exception.h>
#include <tutti/tutti.h>
#include <unistd.h>

#include <exception>
#include <string>

#include "python.h"

namespace tutti::pytorch {

// A bad argument. Its text lacks the call's name and rank, which `guarded` adds.
struct Refusal {
  std::string reason;
};

template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Refusal{c10::str(parts...)};
}

// torch.distributed.DistBackendError. Without memory for it, that lack is the failure: a callback must not throw.
template <typename... Parts>
std::exception_ptr backend_error(const Parts&... parts) noexcept {
  try {
    return std::make_exception_ptr(c10::DistBackendError({__func__, __FILE__, __LINE__}, c10::str(parts...)));
  } catch (...) {
    return std::current_exception();
  }
}

// Null for success. It must be called on the thread that got the result.
inline std::exception_ptr failure_of(tutti_result_t result) {
  return result == TUTTI_SUCCESS ? nullptr : backend_error(tutti_last_error());
}

// Throws what a signal handler raises now, or has raised during one of Tutti's waits.
inline void run_signal_handlers() {
  // Python runs them on the main thread alone.
  if (gettid() != getpid() || Py_IsInitialized() == 0) return;
  const WithGil with_gil;
  if (PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0) throw PythonError();
}

// For a loop that waits outside Tutti. Testing the NULL stream keeps the program's MPI moving.
inline void serve_program() {
  int done = 0;
  tutti_stream_test(nullptr, &done);
  run_signal_handlers();
}

inline void check(tutti_result_t result) {
  if (result == TUTTI_SUCCESS) [[likely]]
    return;
  const std::exception_ptr failure = failure_of(result);
  run_signal_handlers();
  std::rethrow_exception(failure);
}

// The Tutti group behind a process group. Python owns it.
struct Peers {
  tutti_group_t group;
  std::string name;
  int number;  // Among the groups that this process has made.
  int rank;
  int size;

  std::string describe(const char* call) const { return c10::str(call, " on group \"", name, "\", rank ", rank, ": "); }

  int checked_rank(const char* role, int64_t given) const {
    if (given < 0 || given >= size) refuse("the ", role, " is ", given, ", but the ranks are 0 to ", size - 1, ".");
    return static_cast<int>(given);
  }
};

}  // namespace tutti::pytorch
