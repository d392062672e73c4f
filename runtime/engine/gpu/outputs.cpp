#include "engine/gpu/outputs.h"

#include <algorithm>

namespace tutti {

using kernels::gpu::FloatOutput;

namespace {

bool passes_own_block_on(const Call& call) {
  return call.in_place && !call.reduces() && call.collective() != plan::Collective::all_to_all;
}

void append_output(FloatOutputs& outputs, const FloatOutput& output) {
  if (output.count == 0 || is_integer(output.type)) return;
  if (!outputs.empty()) {
    FloatOutput& last = outputs.back();
    if (last.type == output.type &&
        static_cast<std::byte*>(last.data) + last.count * type_bytes(last.type) == output.data) {
      last.count += output.count;
      return;
    }
  }
  outputs.push_back(output);
}

}  // namespace

void find_float_outputs(const Call& call, int rank, int size, std::span<FloatOutput, 2> outputs) {
  if (call.out == nullptr || is_integer(call.type)) return;
  const bool gives_all = has(call.kind, CallTraits::gives_all) && !call.is_uneven();
  const size_t total = gives_all ? call.count * static_cast<size_t>(size) : call.count;
  if (!passes_own_block_on(call)) {
    outputs[0] = {call.out, total, call.type};
  } else if (gives_all) {
    const size_t before = call.count * static_cast<size_t>(rank), after = before + call.count;
    outputs[0] = {call.out, before, call.type};
    outputs[before == 0 ? 0 : 1] = {call.out + after * type_bytes(call.type), total - after, call.type};
  }
}

FloatOutputs float_outputs_of(const Call& call, int rank, int size) {
  FloatOutputs outputs;
  if (call.out_blocks.empty()) {
    std::array<FloatOutput, 2> found{};
    find_float_outputs(call, rank, size, found);
    for (const FloatOutput& output : found) append_output(outputs, output);
  }
  for (size_t index = 0; index < call.out_blocks.size(); ++index) {
    if (index == static_cast<size_t>(rank) && passes_own_block_on(call)) continue;
    const Block& block = call.out_blocks[index];
    append_output(outputs, {call.out + block.offset * type_bytes(call.type), block.count, call.type});
  }
  return outputs;
}

FloatOutputs float_outputs_of(std::span<const tutti_transfer_t> batch, int rank) {
  std::vector<const void*> sent_to_self;
  for (const tutti_transfer_t& transfer : batch) {
    if (transfer.peer == rank && transfer.direction == TUTTI_SEND) sent_to_self.push_back(transfer.buffer);
  }
  FloatOutputs outputs;
  auto source = sent_to_self.begin();
  for (const tutti_transfer_t& transfer : batch) {
    if (transfer.direction == TUTTI_RECV && (transfer.peer != rank || *source++ != transfer.buffer))
      append_output(outputs, {transfer.buffer, transfer.count, unlabeled(transfer.type)});
  }
  return outputs;
}

}  // namespace tutti
