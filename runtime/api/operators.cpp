// The operators that a program creates.
#include <cstring>
#include <limits>
#include <map>
#include <mutex>

#include "api/arguments.h"
#include "api/boundary.h"

namespace tutti {
namespace {

struct CreatedOperator {
  Reduction reduction;
  tutti_type_t scalar_type = TUTTI_UINT8;
};

// Scratch memory holds several items.
constexpr size_t most_item_elements = size_t{1} << 30;

// Far from the built-in operators, so that a mistaken small number is not taken for a handle.
constexpr tutti_op_t first_handle = 1 << 16;

std::mutex mutex;
std::map<tutti_op_t, CreatedOperator> operators;
tutti_op_t last_handle = first_handle;

[[noreturn]] void fail_for_unknown(tutti_op_t op) {
  if (op > first_handle && op <= last_handle) fail(TUTTI_ERROR_STALE_HANDLE, "the operator was destroyed.");
  fail(TUTTI_ERROR_ARGUMENT, "{} is not an operator. Use one such as TUTTI_SUM, or create one.", op);
}

tutti_op_t add_operator(const CreatedOperator& created) {
  const std::lock_guard lock(mutex);
  do {
    last_handle = (last_handle == std::numeric_limits<tutti_op_t>::max() ? first_handle : last_handle) + 1;
  } while (!operators.emplace(last_handle, created).second);
  return last_handle;
}

}  // namespace

Reduction find_operator(tutti_op_t op, tutti_type_t type) {
  const std::lock_guard lock(mutex);
  const auto found = operators.find(op);
  if (found == operators.end()) fail_for_unknown(op);
  const auto& [reduction, scalar_type] = found->second;
  if (reduction.scales() && scalar_type != type) {
    fail(TUTTI_ERROR_ARGUMENT, "the operator's scalar is {}, but the call's type is {}. They must be the same.",
         type_name(scalar_type), type_name(type));
  }
  if (wire_of(reduction.op) != uncompressed && !is_compressible(type)) {
    fail(TUTTI_ERROR_ARGUMENT,
         "a compressed operator takes float32, float16 or bfloat16, not {}. Convert the data, or use the plain "
         "operator.",
         type_name(type));
  }
  return reduction;
}

}  // namespace tutti

using namespace tutti;

tutti_result_t tutti_op_create(tutti_combine_t combine, void* user, size_t elements_per_item, int is_commutative,
                               tutti_op_t* out) {
  return guarded([&] {
    require_init();
    required(out, "tutti_op_create", "out");
    if (combine == nullptr) fail(TUTTI_ERROR_ARGUMENT, "tutti_op_create: `combine` is NULL.");
    if (elements_per_item == 0 || elements_per_item > most_item_elements) {
      fail(TUTTI_ERROR_ARGUMENT, "tutti_op_create: an item has {} elements, but must have 1 to {}.", elements_per_item,
           most_item_elements);
    }
    *out = add_operator({{.op = is_commutative != 0 ? commutative_user_op : ordered_user_op,
                          .combine = combine,
                          .user = user,
                          .item_elements = elements_per_item}});
  });
}

tutti_result_t tutti_op_create_premul_sum(const void* scalar, tutti_type_t type, tutti_op_t* out) {
  return guarded([&] {
    require_init();
    required(out, "tutti_op_create_premul_sum", "out");
    Arguments::check_type(type);
    CreatedOperator premul{{.op = premul_sum}, type};
    const char& first_byte = required(static_cast<const char*>(scalar), "tutti_op_create_premul_sum", "scalar");
    check_host_memory("scalar of tutti_op_create_premul_sum", scalar, type_bytes(type));
    std::memcpy(premul.reduction.scalar.data(), &first_byte, type_bytes(type));
    *out = add_operator(premul);
  });
}

tutti_result_t tutti_op_create_premul_sum_at(const void* scalar, tutti_type_t type, tutti_op_t* out) {
  return guarded([&] {
    require_init();
    required(out, "tutti_op_create_premul_sum_at", "out");
    Arguments::check_type(type);
    required(static_cast<const char*>(scalar), "tutti_op_create_premul_sum_at", "scalar");
    *out = add_operator({{.op = premul_sum, .scalar_at = scalar}, type});
  });
}

tutti_result_t tutti_op_create_compressed(tutti_op_t op, tutti_wire_t wire_format, tutti_op_t* out) {
  return guarded([&] {
    require_init();
    required(out, "tutti_op_create_compressed", "out");
    if (op != TUTTI_SUM && op != TUTTI_AVG) {
      fail(TUTTI_ERROR_ARGUMENT, "tutti_op_create_compressed: the operator is {}, but must be TUTTI_SUM or TUTTI_AVG.",
           is_built_in(op) ? op_name(op) : std::to_string(op));
    }
    if (wire_format != TUTTI_WIRE_BFLOAT16 && wire_format != TUTTI_WIRE_INT8) {
      fail(TUTTI_ERROR_ARGUMENT,
           "tutti_op_create_compressed: {} is not a wire format. Use TUTTI_WIRE_BFLOAT16 or TUTTI_WIRE_INT8.",
           wire_format);
    }
    *out = add_operator({{.op = compressed_op(op, wire_format)}});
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
