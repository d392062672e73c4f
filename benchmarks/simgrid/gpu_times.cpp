// Prints what the planner chooses for calls on GPUs, with their predicted and simulated times and the links' bound.
#include <algorithm>
#include <cstdio>

#include "gpu_replay.h"
#include "plan/layout.h"
#include "shape_text.h"

namespace tutti::plan {
namespace {

using enum Collective;

// The time of an even share of the least that must leave a host, or of what the links within it must then carry.
double bound_ns(Collective collective, double buffer_bytes, const Shape& shape, const GpuMachine& machine) {
  const double hosts = shape.host_count(), ranks = shape.most_on_a_host(), laps = collective == all_reduce ? 2 : 1;
  const bool has_root = collective == broadcast || collective == reduce;
  const double across = has_root ? 1 : (hosts - 1) / hosts * (collective == all_to_all ? ranks : laps);
  const double within = (ranks - 1) / ranks * (collective == all_to_all ? 1 / hosts : laps);
  return buffer_bytes * std::max(within / machine.link_bytes_per_ns,
                                 across / std::min<double>(ranks, machine.adapters) / machine.adapter_bytes_per_ns);
}

void report(const std::string& label) {
  const Shape shape = parse_shape(label);
  const GpuMachine machine;
  std::printf("%-27s %-16s %6s %10s %12s %12s %12s\n", label.c_str(), "algorithm", "blocks", "window", "predicted us",
              "simulated us", "bound us");
  for (const Collective collective : {all_reduce, all_gather, reduce_scatter, all_to_all, broadcast, reduce}) {
    for (const size_t mebibytes : {25, 1024}) {
      const size_t buffer_bytes = mebibytes << 20;
      const Query query{collective, buffer_bytes / (cuts_buffers(collective) ? 1 : shape.size())};
      const GpuChoice chosen = choose_for_gpu(query, shape, machine);
      const double ns = simulate_on_gpus(query, chosen, shape, machine);
      std::printf("  %-16s %4zu MiB %-16s %6u %10zu %12.1f %12.1f %12.1f\n", name(collective).data(), mebibytes,
                  name(chosen.choice.algorithm).data(), chosen.blocks, chosen.window_bytes,
                  chosen.choice.predicted_ns / 1000, ns / 1000,
                  bound_ns(collective, static_cast<double>(buffer_bytes), shape, machine) / 1000);
    }
  }
}

}  // namespace
}  // namespace tutti::plan

int main(int argc, char** argv) {
  try {
    for (int i = 1; i < argc; ++i) tutti::plan::report(argv[i]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "gpu_times: %s.\n", error.what());
    return 1;
  }
}
