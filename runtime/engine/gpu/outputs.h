// Where a call writes floating-point results, which its kernel fills with NaN if the call fails. Gaps between uneven
// blocks are left out, and so is input that a call in place only passes on. Pure.
#pragma once

#include <span>
#include <vector>

#include "call/call.h"
#include "gpu/operand.h"

namespace tutti {

using FloatOutputs = std::vector<kernels::gpu::FloatOutput>;

// An even call has at most two, and needs no memory for them.
void find_float_outputs(const Call& call, int rank, int size, std::span<kernels::gpu::FloatOutput, 2> outputs);
FloatOutputs float_outputs_of(const Call& call, int rank, int size);
FloatOutputs float_outputs_of(std::span<const tutti_transfer_t> batch, int rank);

}  // namespace tutti
