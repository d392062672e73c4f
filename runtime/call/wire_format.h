// The length of a call's data in a wire format.
#pragma once

#include "plan/planner.h"
#include "scalar/compression.h"
#include "support/types.h"

namespace tutti {

static_assert(plan::compressed_unit_bytes % (kernels::WireInt8::block_elements * sizeof(float)) == 0);

inline size_t wire_bytes(tutti_wire_t wire, size_t count) {
  return kernels::encoded_bytes(kernels::encoding_of_wire(wire), count);
}

// As in plan::Query.
inline double wire_share(tutti_wire_t wire, tutti_type_t type) {
  if (wire == uncompressed) return 0;
  return static_cast<double>(wire_bytes(wire, plan::compressed_unit_bytes / type_bytes(type))) /
         plan::compressed_unit_bytes;
}

}  // namespace tutti
