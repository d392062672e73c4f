// All-reduce on one rank, where a sum is a copy and a PreMulSum a product, beside NCCL's.
#include <algorithm>

#include "gpu_kit/nccl.h"
#include "gpu_kit/parts.h"
#include "gpu_kit/timing.h"

namespace tutti::gpu_kit {
namespace {

constexpr float premul_factor = 0.5F;
constexpr const char* alone_target = "one-rank PreMulSum and copy are no slower than NCCL's";

// Tutti's time over NCCL's, or 0 without it.
double time_size(const Rank& own, const Nccl& nccl, tutti_op_t op, const void* in, Elements out) {
  const bool scales = op != TUTTI_SUM;
  const auto is_right = [&] { return holds(own, out, sum_of_inputs(1, scales ? premul_factor : 1)); };
  const auto by_tutti = [&] { must(tutti_all_reduce(in, out.data, out.count, out.type, op, own.world, own.stream)); };
  const auto by_nccl = [&] { nccl.all_reduce(in, out.data, out.count, scales, own.native); };
  std::vector<Contender> contenders{{"Tutti", by_tutti, out, is_right}};
  if (nccl.problem().empty()) contenders.push_back({"NCCL", by_nccl, out, is_right});

  const size_t bytes = out.count * sizeof(float);
  const auto times = race(own, own.rig.effort.calls_for(bytes), contenders);
  std::printf("%-10s %8s %10.2f", scales ? "PreMulSum" : "copy", size_text(bytes).c_str(), times[0]);
  if (times.size() > 1) std::printf(" %10.2f %7.3f", times[1], times[0] / times[1]);
  std::printf("\n");
  return times.size() > 1 ? times[0] / times[1] : 0;
}

void time_sizes(const Rank& own) {
  const size_t largest_bytes = own.rig.effort.largest_bytes;
  const Buffer in = plain_buffer(own.rig, largest_bytes);
  const Buffer out = plain_buffer(own.rig, largest_bytes);
  fill(own, {in.get(), largest_bytes / sizeof(float)}, input_pattern(0));
  const Nccl nccl(own.rig.backend, own.rig.gpu.ordinal, premul_factor);
  tutti_op_t scaled_sum = TUTTI_SUM;
  must(tutti_op_create_premul_sum(&premul_factor, TUTTI_FLOAT32, &scaled_sum));

  std::printf("All-reduce of float32 on one rank, in microseconds\n");
  if (nccl.problem().empty()) std::printf("NCCL's version is %d\n", nccl.version());
  std::printf("%-10s %8s %10s %10s %7s\n", "work", "size", "Tutti", "NCCL", "ratio");
  double worst_ratio = 0;
  for (const tutti_op_t op : {scaled_sum, tutti_op_t{TUTTI_SUM}}) {
    for (size_t step = 8; step < 8 * largest_bytes; step *= 8) {
      const size_t count = std::min(step, largest_bytes) / sizeof(float);
      worst_ratio = std::max(worst_ratio, time_size(own, nccl, op, in.get(), {out.get(), count}));
    }
  }
  must(tutti_op_destroy(scaled_sum));
  if (!nccl.problem().empty()) return report_unmeasured(alone_target, nccl.problem());
  report_target(alone_target, worst_ratio <= 1, "%.3f times its time at worst", worst_ratio);
}

}  // namespace

void time_one_rank(const Rig& rig) { run_ranks(rig, 1, false, time_sizes); }

}  // namespace tutti::gpu_kit
