#include "engine/gpu/fused_call.h"

#include <algorithm>
#include <cstring>

#include "engine/gpu/outputs.h"

namespace tutti {

using namespace kernels::gpu;

namespace {

// Shares start on cache lines.
constexpr size_t share_unit = 128;
// A block that pulls less than this spends its time in barriers.
constexpr size_t least_pulled_bytes = 8 << 10;
// Enough to hide the memory's latency, and few enough to run out together.
constexpr size_t local_blocks_per_multiprocessor = 8;

size_t divide_up(size_t bytes, size_t parts) { return bytes / parts + (bytes % parts != 0 ? 1 : 0); }
size_t share_of(size_t bytes, size_t parts) { return divide_up(divide_up(bytes, parts), share_unit) * share_unit; }

}  // namespace

Scalar scalar_of(const Call& call) {
  Scalar scalar{call.reduction.scalar_at, 0};
  std::memcpy(&scalar.bits, call.reduction.scalar.data(), sizeof scalar.bits);
  return scalar;
}

uint32_t describe_fused_call(const Call& call, uint32_t most_blocks, FusedCall& fused_call) {
  using enum CallKind;
  const size_t bytes = call.count * type_bytes(call.type);
  const uint32_t everyone = (1U << fused_call.group.size) - 1;
  const uint32_t root = 1U << call.root;
  fused_call.in = reinterpret_cast<const uint8_t*>(call.in);
  fused_call.out = call.kind == broadcast && call.in_place ? nullptr : reinterpret_cast<uint8_t*>(call.out);
  fused_call.senders = has(call.kind, CallTraits::root_sends) ? root : everyone;
  fused_call.receivers = has(call.kind, CallTraits::root_receives) ? root : everyone;
  fused_call.segment_bytes = bytes;
  fused_call.in_stride = has(call.kind, CallTraits::takes_all) ? bytes : 0;
  fused_call.out_stride = has(call.kind, CallTraits::gives_all) ? bytes : 0;
  fused_call.combines = call.reduces();
  fused_call.scales = call.reduction.scales();
  fused_call.type = call.type;
  fused_call.op = call.reduction.combining_op();
  fused_call.averages_integers = call.averages_integers();
  fused_call.scalar = scalar_of(call);
  find_float_outputs(call, static_cast<int>(fused_call.group.rank), static_cast<int>(fused_call.group.size),
                     fused_call.float_outputs);

  fused_call.is_one_shot = bytes <= size_t{most_blocks} * shot_bytes;
  if (!fused_call.is_one_shot && call.is_elementwise()) {
    fused_call.sharded_bytes = bytes;
    fused_call.in_stride = fused_call.segment_bytes = share_of(bytes, fused_call.group.size);
  }
  const size_t wanted =
      divide_up(fused_call.segment_bytes, fused_call.is_one_shot ? shot_bytes / 2 : least_pulled_bytes);
  const size_t blocks = std::clamp<size_t>(wanted, 1, most_blocks);
  fused_call.block_bytes = share_of(fused_call.segment_bytes, blocks);
  return static_cast<uint32_t>(blocks);
}

LocalWork describe_lone_call(const Call& call) {
  const size_t element_bytes = type_bytes(call.type);
  const std::byte* in = call.in + (call.in_blocks.empty() ? 0 : call.in_blocks[0].offset * element_bytes);
  std::byte* out = call.out + (call.out_blocks.empty() ? 0 : call.out_blocks[0].offset * element_bytes);
  LocalWork work{.kind = call.reduction.scales() ? LocalWork::Kind::scale
                         : call.reduces()        ? LocalWork::Kind::reduce
                                                 : LocalWork::Kind::copy,
                 .operand_count = 1,
                 .out = out,
                 .count = call.out == nullptr ? 0 : call.longest_count(),
                 .operands = {{in, 1}},
                 .type = call.type,
                 .op = call.reduction.op,
                 .scalar = scalar_of(call)};
  if (work.kind == LocalWork::Kind::copy) work.count = in == out ? 0 : work.count * element_bytes;
  // With one operand every operator only makes NaNs canonical, and a sum has the fastest code.
  if (work.kind == LocalWork::Kind::reduce) work.op = TUTTI_SUM;
  return work;
}

uint32_t blocks_for(const LocalWork& work, uint32_t multiprocessors) {
  const size_t bytes = work.count * (work.kind == LocalWork::Kind::copy ? 1 : type_bytes(work.type));
  const size_t wanted = divide_up(bytes, size_t{block_threads} * 16);
  return static_cast<uint32_t>(std::clamp<size_t>(wanted, 1, multiprocessors * local_blocks_per_multiprocessor));
}

}  // namespace tutti
