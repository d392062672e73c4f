// gpu_bench: times Tutti on one GPU, against its targets. See docs/gpu-kit.md.
#include <cstdlib>
#include <map>

#include "gpu_kit/parts.h"

namespace tutti::gpu_kit {
namespace {

void describe_device(const Rig& rig) {
  std::printf("%s device %d: %u multiprocessors, %s stream waits, %s graph hooks. Tutti %s\n", rig.backend.c_str(),
              rig.gpu.ordinal, rig.gpu.multiprocessors, rig.gpu.has_stream_waits ? "with" : "no",
              rig.gpu.has_graph_hooks ? "with" : "no", tutti_version());
}

int run(const std::vector<std::string>& arguments) {
  const std::map<std::string, void (*)(const Rig&)> parts{{"device", describe_device},  {"reductions", time_reductions},
                                                          {"alone", time_one_rank},     {"graph", time_graph_replay},
                                                          {"staged", time_staged_path}, {"sweep", sweep_collectives}};
  bool is_understood = arguments.size() >= 2;
  for (size_t i = 1; i < arguments.size(); ++i) is_understood &= parts.contains(arguments[i]);
  if (!is_understood) {
    std::fputs("Usage: gpu_bench cuda|hip|emulated PART...\nParts: device reductions alone graph staged sweep\n",
               stderr);
    return 2;
  }
  // The ranks' kernels wait for each other, so their streams must not share a hardware queue.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  setenv("GPU_MAX_HW_QUEUES", "16", 0);
  // A run that is cut short keeps its rows.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const Rig rig(arguments[0]);
  for (size_t i = 1; i < arguments.size(); ++i) parts.at(arguments[i])(rig);
  return 0;
}

}  // namespace
}  // namespace tutti::gpu_kit

int main(int argc, char** argv) { return tutti::gpu_kit::run({argv + 1, argv + argc}); }
