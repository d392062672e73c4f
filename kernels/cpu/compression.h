// Reductions that take or give a wire format, under the rules of cpu/reduce.h. See scalar/compression.h.
#pragma once

#include "cpu/reduce.h"
#include "scalar/compression.h"

namespace tutti::kernels {

// With one operand it only encodes or decodes. `out` may be the same as an operand of its own encoding.
void recode(const Recoding& recoding, void* out, std::span<const Operand> operands, size_t count);

}  // namespace tutti::kernels
