// Combines the probes into one Topology.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <mutex>
#include <numeric>

#include "support/standard_descriptors.h"
#include "topology/probes.h"

namespace tutti::topology {
namespace {

bool is_wsl2(const std::string& root) { return access((root + "/dev/dxg").c_str(), F_OK) == 0; }

GpuSurvey attempt(Topology& topology, const char* what, const std::function<GpuSurvey()>& probe) {
  try {
    return probe();
  } catch (const std::runtime_error& error) {
    topology.problems.push_back(fmt::format("Cannot ask {}: {}.", what, error.what()));
    return {};
  }
}

// The vendor's view where there is one: it knows the links, and which GPUs a container was given.
GpuSurvey survey_gpus(const Sources& sources, const GpuSurvey& on_pci, Topology& topology) {
  const auto is_usable = [&](const GpuSurvey& survey) {
    // A file may describe another machine, whose GPUs the drivers here know nothing of.
    const auto is_described = [&](const Gpu& gpu) { return topology.pci_places.contains(first_function(gpu.bus_id)); };
    return !survey.gpus.empty() &&
           (sources.xml_file.empty() || std::all_of(survey.gpus.begin(), survey.gpus.end(), is_described));
  };
  if (!on_pci.gpus.empty() && on_pci.gpus[0].vendor == Vendor::nvidia) {
    GpuSurvey nvml = attempt(topology, "NVML", [&] { return read_nvml(sources); });
    if (is_usable(nvml)) return nvml;
  }
  const GpuSurvey kfd = read_kfd(sources.root);
  if (sources.use_rocm_smi) {
    GpuSurvey smi = attempt(topology, "ROCm SMI", [&] { return read_rocm_smi(sources, kfd); });
    if (is_usable(smi)) return smi;
  }
  return is_usable(kfd) ? kfd : on_pci;
}

void adopt(const GpuSurvey& survey, Topology& topology) {
  topology.gpus = survey.gpus;
  topology.gpu_source = survey.gpus.empty() ? "" : survey.source;
  const int count = static_cast<int>(survey.gpus.size());
  topology.links.assign(count, std::vector<GpuLink>(count));
  for (int a = 0; a < count; ++a) {
    const Place place = topology.place_of(survey.gpus[a].bus_id);
    for (int b = 0; b < count; ++b) {
      if (a == b) {
        topology.links[a][b] = {.hops = 0, .count = 0};
      } else if (const auto known = survey.links.find({a, b}); known != survey.links.end()) {
        topology.links[a][b] = known->second;
      } else if (nearness(place, topology.place_of(survey.gpus[b].bus_id)) >= same_switch) {
        topology.links[a][b].hops = 1;
      }
    }
  }
}

}  // namespace

Topology discover(const Sources& sources) {
  // Vendors' libraries keep their devices open.
  reserve_standard_descriptors();
  Topology topology;
  const GpuSurvey on_pci = read_hwloc(sources.xml_file, topology);
  topology.adapters = read_adapters(sources.root);
  if (!is_wsl2(sources.root)) {
    adopt(survey_gpus(sources, on_pci, topology), topology);
    topology.visible_gpus = select_visible(topology.gpus);
  } else if (sources.may_start_gpu_runtime) {
    adopt(attempt(topology, "the GPU runtime", [&] { return ask_gpu_runtime(sources); }), topology);
    topology.visible_gpus.resize(topology.gpus.size());
    std::iota(topology.visible_gpus.begin(), topology.visible_gpus.end(), 0);
  }
  return topology;
}

std::shared_ptr<const Topology> discover_once(const std::string& xml_file, bool use_rocm_smi) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, bool>, std::shared_ptr<const Topology>> known;
  const std::lock_guard lock(mutex);
  std::shared_ptr<const Topology>& entry = known[{xml_file, use_rocm_smi}];
  if (entry) return entry;
  try {
    entry = std::make_shared<Topology>(discover({.xml_file = xml_file, .use_rocm_smi = use_rocm_smi}));
  } catch (const std::runtime_error& error) {
    entry =
        std::make_shared<Topology>(Topology{.problems = {fmt::format("The topology is unknown: {}.", error.what())}});
  }
  return entry;
}

bool has_choices(const std::string& root) {
  return read_file(root + "/sys/devices/system/node/online").find_first_of(",-") != std::string::npos ||
         list_folder(root + "/proc/driver/nvidia/gpus").size() > 1 ||
         // One of KFD's nodes is the CPU.
         list_folder(root + "/sys/class/kfd/kfd/topology/nodes").size() > 2;
}

}  // namespace tutti::topology
