// PreMulSum operators.
#include <cstring>
#include <limits>
#include <map>
#include <mutex>

#include "api/arguments.h"
#include "api/boundary.h"

namespace tutti {
namespace {

struct PremulSum {
  tutti_type_t type;
  std::array<std::byte, max_element_bytes> scalar;
  const void* scalar_at = nullptr;
};

// Far from the built-in operators, so that a mistaken small number is not taken for a handle.
constexpr tutti_op_t first_handle = 1 << 16;

std::mutex mutex;
std::map<tutti_op_t, PremulSum> operators;
tutti_op_t last_handle = first_handle;

[[noreturn]] void fail_for_unknown(tutti_op_t op) {
  if (op > first_handle && op <= last_handle) fail(TUTTI_ERROR_STALE_HANDLE, "the operator was destroyed.");
  fail(TUTTI_ERROR_ARGUMENT, "{} is not an operator. Use one such as TUTTI_SUM, or tutti_op_create_premul_sum.", op);
}

tutti_op_t add_operator(const PremulSum& premul) {
  const std::lock_guard lock(mutex);
  do {
    last_handle = (last_handle == std::numeric_limits<tutti_op_t>::max() ? first_handle : last_handle) + 1;
  } while (!operators.emplace(last_handle, premul).second);
  return last_handle;
}

}  // namespace

void resolve_premul_sum(tutti_op_t op, Call& call) {
  const std::lock_guard lock(mutex);
  const auto found = operators.find(op);
  if (found == operators.end()) fail_for_unknown(op);
  if (found->second.type != call.type) {
    fail(TUTTI_ERROR_ARGUMENT, "the operator's scalar is {}, but the call's type is {}. They must be the same.",
         type_name(found->second.type), type_name(call.type));
  }
  call.op = premul_sum;
  call.scalar = found->second.scalar;
  call.scalar_at = found->second.scalar_at;
}

}  // namespace tutti

using namespace tutti;

tutti_result_t tutti_op_create_premul_sum(const void* scalar, tutti_type_t type, tutti_op_t* out) {
  return guarded([&] {
    require_init();
    required(out, "tutti_op_create_premul_sum", "out");
    Arguments::check_type(type);
    PremulSum premul{type, {}};
    const char& first_byte = required(static_cast<const char*>(scalar), "tutti_op_create_premul_sum", "scalar");
    check_host_memory("scalar of tutti_op_create_premul_sum", scalar, type_bytes(type));
    std::memcpy(premul.scalar.data(), &first_byte, type_bytes(type));
    *out = add_operator(premul);
  });
}

tutti_result_t tutti_op_create_premul_sum_at(const void* scalar, tutti_type_t type, tutti_op_t* out) {
  return guarded([&] {
    require_init();
    required(out, "tutti_op_create_premul_sum_at", "out");
    Arguments::check_type(type);
    *out = add_operator(
        {type, {}, &required(static_cast<const char*>(scalar), "tutti_op_create_premul_sum_at", "scalar")});
  });
}

tutti_result_t tutti_op_destroy(tutti_op_t op) {
  return guarded([&] {
    if (is_built_in(op))
      fail(TUTTI_ERROR_ARGUMENT, "The operator {} is built in, and cannot be destroyed.", op_name(op));
    const std::lock_guard lock(mutex);
    if (operators.erase(op) == 0) fail_for_unknown(op);
  });
}
