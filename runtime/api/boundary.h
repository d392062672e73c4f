// The edge of the C API: handles become objects, and exceptions become result codes.
#pragma once

#include <tutti/tutti.h>

#include <cstdint>

#include "context/context.h"
#include "engine/stream.h"
#include "support/float_mode.h"

namespace tutti {

// Call it in a catch block. Keeps the sentence for tutti_last_error.
tutti_result_t report_exception() noexcept;

// For calls that compute nothing. Looking at the floating-point mode takes a tenth of a short send.
template <typename Body>
[[gnu::always_inline]] inline tutti_result_t guarded_in_any_mode(const Body& body) noexcept {
  try {
    body();
    return TUTTI_SUCCESS;
  } catch (...) {
    return report_exception();
  }
}

template <typename Body>
tutti_result_t guarded(Body body) noexcept {
  const DefaultFloatMode float_mode;
  return guarded_in_any_mode(body);
}

template <typename Opaque>
Opaque to_opaque(uint64_t handle) {
  return reinterpret_cast<Opaque>(handle);  // NOLINT(performance-no-int-to-ptr): a handle is never dereferenced
}
inline uint64_t to_handle(const void* opaque) { return reinterpret_cast<uint64_t>(opaque); }

// A pointer that the caller must give.
template <typename T>
T& required(T* pointer, const char* function, const char* parameter) {
  if (pointer == nullptr) fail(TUTTI_ERROR_ARGUMENT, "{}: `{}` is NULL.", function, parameter);
  return *pointer;
}

// The thread's current context, else the default one. Empty before init.
HandleTable<Context>::Pin find_current_context();
HandleTable<Context>::Pin current_context();
// For calls that need no particular context.
void require_init();

[[noreturn]] void fail_for_bad_group(tutti_group_t group);

[[gnu::always_inline]] inline GroupPin pin_group(tutti_group_t group) {
  GroupPin pin = group_table().pin(to_handle(group));
  if (!pin) [[unlikely]]
    fail_for_bad_group(group);
  return pin;
}

HandleTable<Stream>::Pin pin_stream(tutti_stream_t stream);

// One that the program has created, for a call of that type.
Reduction find_operator(tutti_op_t op, tutti_type_t type);

}  // namespace tutti
