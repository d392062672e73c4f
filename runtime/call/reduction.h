// How a call combines the ranks' inputs. It holds everything by value, so it outlives the operator's handle.
#pragma once

#include <array>
#include <cstddef>

#include "plan/planner.h"
#include "support/types.h"

namespace tutti {

struct Reduction {
  tutti_op_t op = TUTTI_SUM;  // A built-in one, or one of support/types.h.

  std::array<std::byte, max_element_bytes> scalar;  // Of premul_sum. Clearing it makes GCC use `rep stos`: 13 ns.
  const void* scalar_at = nullptr;                  // Where it is read when the call runs, if not null.

  tutti_combine_t combine = nullptr;  // Of a user operator.
  void* user = nullptr;
  size_t item_elements = 1;

  bool scales() const { return op == premul_sum; }
  bool is_users() const { return combine != nullptr; }
  bool is_plain() const { return !scales() && !is_users(); }
  // The kernels' operator, which combines the ranks' inputs once a premul_sum has scaled them.
  tutti_op_t combining_op() const {
    return op < TUTTI_OP_COUNT ? op : op == TUTTI_WRAPPING_AVG || without_wire(op) == TUTTI_AVG ? TUTTI_AVG : TUTTI_SUM;
  }
  // The wire format that is asked for, by the operator or else by TUTTI_COMPRESS, if it shortens the type.
  tutti_wire_t wire_for(tutti_type_t type, tutti_wire_t setting) const {
    const tutti_wire_t wire = op == TUTTI_SUM || op == TUTTI_AVG ? setting : wire_of(op);
    return is_compressible(type) && (type == TUTTI_FLOAT32 || wire == TUTTI_WIRE_INT8) ? wire : uncompressed;
  }
  plan::Operator for_planner() const {
    using enum plan::Operator;
    return !is_users() ? built_in : op == commutative_user_op ? user_commutative : user_ordered;
  }
};

}  // namespace tutti
