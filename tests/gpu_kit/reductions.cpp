// The reduction kernel by itself, beside the runtime's own copy.
#include <algorithm>
#include <cmath>

#include "gpu_kit/parts.h"
#include "gpu_kit/timing.h"

namespace tutti::gpu_kit {
namespace {

using kernels::gpu::few_operands;
using kernels::gpu::LocalWork;

void launch(const Lane& lane, const LocalWork& work) {
  const Rig& rig = lane.rig;
  must(rig.module->launch(rig.gpu, lane.native, rig.gpu.multiprocessors,
                          {.kernel = kernels::gpu::Kernel::local, .work = work}, nullptr));
}

// The emulated device has no copy of its own, so the kernel's stands in.
Contender copying(const Lane& lane, Elements out, const void* in) {
  const auto enqueue = [&lane, out, in] {
    const size_t bytes = out.count * tutti_type_size(out.type);
    if (lane.rig.driver->enqueue_copy != nullptr)
      return lane.rig.driver->enqueue_copy(lane.native, out.data, in, bytes);
    launch(lane, {LocalWork::Kind::copy, 1, out.data, bytes, {{in, 1}}});
  };
  return {"The copy", enqueue, out, [&lane, out] { return holds(lane, out, input_pattern(0)); }};
}

Contender reducing(const Lane& lane, Elements out, const std::vector<Buffer>& inputs, uint32_t input_count) {
  LocalWork work{.kind = LocalWork::Kind::reduce,
                 .operand_count = input_count,
                 .out = out.data,
                 .count = out.count,
                 .type = out.type,
                 .op = TUTTI_SUM};
  for (uint32_t i = 0; i < input_count; ++i) work.operands[i] = {inputs[i].get(), 1};
  return {"The reduction", [&lane, work] { launch(lane, work); }, out,
          [&lane, out, input_count] { return holds(lane, out, sum_of_inputs(input_count)); }};
}

}  // namespace

void time_reductions(const Rig& rig) {
  const size_t bytes = rig.effort.largest_bytes;
  const Lane lane{rig, rig.driver->create_stream(), [] {}};
  const Buffer output = plain_buffer(rig, bytes);
  std::vector<Buffer> inputs;
  for (uint32_t i = 0; i < few_operands; ++i) inputs.push_back(plain_buffer(rig, bytes));

  std::printf("Sum of inputs of %s each, in GB/s read and written\n", size_text(bytes).c_str());
  std::printf("%-10s %6s %10s %10s %7s\n", "type", "inputs", "reduction", "copy", "share");
  double worst_share = INFINITY;
  for (const tutti_type_t type : {TUTTI_FLOAT32, TUTTI_BFLOAT16}) {
    const Elements out{output.get(), bytes / tutti_type_size(type), type};
    for (uint32_t i = 0; i < few_operands; ++i) fill(lane, {inputs[i].get(), out.count, type}, input_pattern(i));
    for (uint32_t count = 2; count <= few_operands; ++count) {
      const auto times = race(lane, rig.effort.calls_for(bytes),
                              {reducing(lane, out, inputs, count), copying(lane, out, inputs[0].get())});
      const double reduction = 1e-3 * (count + 1) * bytes / times[0];
      const double copy = 1e-3 * 2 * bytes / times[1];
      const double share = 100 * reduction / copy;
      std::printf("%-10s %6u %10.1f %10.1f %6.1f%%\n", tutti_type_name(type), count, reduction, copy, share);
      worst_share = std::min(worst_share, share);
    }
  }
  report_target("reductions reach 90% of a copy's bytes per second", worst_share >= 90, "%.1f%% at worst", worst_share);
  rig.driver->destroy_stream(lane.native);
}

}  // namespace tutti::gpu_kit
