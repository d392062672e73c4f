// AMD GPUs and their links, from the kernel's KFD topology or from the ROCm SMI library.
//
// XGMI weights 13, 15 and 41 are one hop, and others two. The link count is the maximum bandwidth over the minimum, or
// one where that is zero.
#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "topology/probes.h"

namespace tutti::topology {
namespace {

constexpr uint64_t kfd_amd_vendor_id = 4098, kfd_xgmi_type = 11;
constexpr int smi_xgmi_type = 2;

GpuLink xgmi_link(uint64_t weight, uint64_t least_bandwidth, uint64_t most_bandwidth) {
  const bool is_direct = weight == 13 || weight == 15 || weight == 41;
  const uint64_t count = least_bandwidth == 0 ? 1 : std::clamp<uint64_t>(most_bandwidth / least_bandwidth, 1, 1024);
  return {LinkType::xgmi, is_direct ? 1 : 2, static_cast<int>(count)};
}

// Bits above the 16th of a location number a partition.
BusId bus_id_at(uint64_t domain, uint64_t location) { return BusId{domain << 16 | (location & 0xffff)}; }

// Lines of "name value". A missing name reads as 0.
std::map<std::string, uint64_t> read_properties(const std::string& folder) {
  std::map<std::string, uint64_t> properties;
  std::istringstream lines(read_file(folder + "/properties"));
  lines.imbue(std::locale::classic());
  std::string name;
  for (uint64_t value = 0; lines >> name >> value;) properties[name] = value;
  return properties;
}

}  // namespace

GpuSurvey read_kfd(const std::string& root) {
  const std::string nodes = root + "/sys/class/kfd/kfd/topology/nodes/";
  GpuSurvey survey{"kfd"};
  std::map<std::string, int> gpu_of_node;
  for (const std::string& node : list_folder(nodes)) {
    // A CPU has id 0, and a GPU that the control group hides cannot be read.
    if (read_number(nodes + node + "/gpu_id") == 0) continue;
    auto facts = read_properties(nodes + node);
    if (facts["vendor_id"] != kfd_amd_vendor_id) continue;
    gpu_of_node[node] = static_cast<int>(survey.gpus.size());
    survey.gpus.push_back({Vendor::amd, bus_id_at(facts["domain"], facts["location_id"]),
                           facts["unique_id"] == 0 ? "" : fmt::format("GPU-{:016x}", facts["unique_id"])});
  }
  for (const auto& [node, gpu] : gpu_of_node) {
    for (const auto& [other_node, other] : gpu_of_node) survey.links[{gpu, other}] = {};
    const std::string links = nodes + node + "/io_links/";
    for (const std::string& entry : list_folder(links)) {
      auto facts = read_properties(links + entry);
      const auto peer = gpu_of_node.find(std::to_string(facts["node_to"]));
      if (peer == gpu_of_node.end() || facts["type"] != kfd_xgmi_type) continue;
      survey.links[{gpu, peer->second}] = xgmi_link(facts["weight"], facts["min_bandwidth"], facts["max_bandwidth"]);
    }
  }
  return survey;
}

GpuSurvey read_rocm_smi(const Sources& sources, GpuSurvey kfd) {
  const Library smi(sources.library_folder, {"librocm_smi64.so", "librocm_smi64.so.1", "librocm_smi64.so.7",
                                             "librocm_smi64.so.6", "librocm_smi64.so.5"});
  if (!smi) throw std::runtime_error("librocm_smi64.so does not load; add ROCm's lib folder to LD_LIBRARY_PATH");
  smi.call("rsmi_init", uint64_t{0});
  const Shutdown shutdown{smi, "rsmi_shut_down"};
  uint32_t count = 0;
  smi.call("rsmi_num_monitor_devices", &count);

  GpuSurvey survey{"rocm-smi", kfd.gpus, std::move(kfd.links)};
  std::map<int, uint32_t> device_of_gpu;
  for (uint32_t device = 0; device < count; ++device) {
    uint64_t address = 0;
    smi.call("rsmi_dev_pci_id_get", device, &address);
    const BusId id = bus_id_at(address >> 32, address);
    if (kfd.gpus.empty()) survey.gpus.push_back({Vendor::amd, id});
    for (int gpu = 0; gpu < std::ssize(survey.gpus); ++gpu) {
      if (survey.gpus[gpu].bus_id == id && device_of_gpu.emplace(gpu, device).second) break;
    }
  }
  for (const auto& [gpu, from] : device_of_gpu) {
    for (const auto& [peer, to] : device_of_gpu) {
      if (gpu == peer) continue;
      uint64_t hops = 0, weight = 0, least = 0, most = 0;
      int type = 0;
      smi.call("rsmi_topo_get_link_type", from, to, &hops, &type);
      survey.links[{gpu, peer}] = {};
      if (type != smi_xgmi_type) continue;
      smi.call("rsmi_topo_get_link_weight", from, to, &weight);
      // Old versions lack it, and it refuses links of two hops.
      if (!smi.try_call("rsmi_minmax_bandwidth_get", from, to, &least, &most)) least = 0;
      survey.links[{gpu, peer}] = xgmi_link(weight, least, most);
    }
  }
  return survey;
}

}  // namespace tutti::topology
