// gpu_bench: times Tutti on one GPU, against its targets. See README.md beside it.
#include <cstdlib>
#include <map>

#include "gpu_kit/parts.h"

namespace tutti::gpu_kit {
namespace {

void describe_device(const Rig& rig) {
  const device::Gpu& gpu = rig.gpu;
  const auto with = [](bool has) { return has ? "with" : "no"; };
  std::printf("%s device %d at %s: %u multiprocessors, %s virtual memory, %s graph hooks, %s order among replays\n",
              rig.backend.c_str(), gpu.ordinal, gpu.pci_address.data(), gpu.multiprocessors,
              with(gpu.has_virtual_memory), with(gpu.has_graph_hooks), with(gpu.orders_replays));
  const Buffer own = tutti_buffer(rig, 1);
  std::printf("Tutti %s allocates %s memory\n", tutti_version(),
              rig.module->locate(gpu, own.get()).is_virtual ? "virtual" : "plain");
}

int run(const std::vector<std::string>& arguments) {
  const std::map<std::string, void (*)(const Rig&)> parts{
      {"device", describe_device},  {"reductions", time_reductions},
      {"alone", time_one_rank},     {"graph", time_graph_replay},
      {"staged", time_staged_path}, {"sweep", sweep_collectives},
      {"send", time_messages},      {"deregister", deregister_beside_a_call}};
  bool is_understood = arguments.size() >= 2;
  for (size_t i = 1; i < arguments.size(); ++i) is_understood &= parts.contains(arguments[i]);
  if (!is_understood) {
    std::fputs(
        "Usage: gpu_bench cuda|hip|emulated PART...\nParts: device graph send deregister staged reductions alone "
        "sweep\n",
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
