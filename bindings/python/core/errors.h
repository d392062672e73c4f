// Result codes become Python exceptions, and waits let go of the GIL. Everything here needs the GIL on entry.
#pragma once

#include <nanobind/nanobind.h>
#include <tutti/tutti.h>

#include <string>

namespace tutti::python {

namespace nb = nanobind;

// A bad argument that the binding finds itself. Its text lacks the call's name and rank.
struct Refusal {
  std::string reason;
};

[[noreturn]] void raise_error(tutti_result_t code, const std::string& sentence);

// What a signal handler raised during the wait goes before Tutti's own error.
inline void check(tutti_result_t result) {
  if (PyErr_Occurred() != nullptr) [[unlikely]]
    throw nb::python_error();
  if (result != TUTTI_SUCCESS) [[unlikely]]
    raise_error(result, tutti_last_error());
}

// Lets the main thread's signal handlers run while it waits in Tutti.
void watch_signals();
// Whether this is Python code that Tutti runs: a signal handler in one of its waits, or an operator.
bool is_within_tutti() noexcept;
// How many of this thread's waits a signal handler has ended. It needs no GIL.
uint64_t interruptions() noexcept;
// Threads that are inside Tutti without the GIL.
int waiting_threads();

// Marks such code, which would wait for the very call that runs it.
class WithinTutti {
 public:
  WithinTutti();
  ~WithinTutti();
  WithinTutti(const WithinTutti&) = delete;
  WithinTutti& operator=(const WithinTutti&) = delete;
};

class WithoutGil {
 public:
  WithoutGil();
  ~WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

 private:
  PyThreadState* state_;
};

template <typename Function>
tutti_result_t without_gil(Function function) {
  const WithoutGil waiting;
  return function();
}

template <typename Function>
void call_blocking(Function function) {
  check(without_gil(function));
}

// Handles cross into Python as numbers.
template <typename Handle>
Handle to_handle(uintptr_t number) {
  return reinterpret_cast<Handle>(number);  // NOLINT(performance-no-int-to-ptr): a handle is never dereferenced
}
inline uintptr_t to_number(const void* handle) { return reinterpret_cast<uintptr_t>(handle); }

}  // namespace tutti::python
