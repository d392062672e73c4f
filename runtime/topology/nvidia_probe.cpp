// NVIDIA GPUs and their NVLinks, from NVML, which creates no CUDA context.
#include <algorithm>

#include "topology/probes.h"

namespace tutti::topology {
namespace {

// NVML's nvmlPciInfo_t.
struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];

  BusId id() const { return make_bus_id(domain, bus, device, 0); }
};

using Handle = void*;

constexpr unsigned most_links = 36;
constexpr int switch_device_type = 2;
constexpr uint64_t switch_pci_class = 0x068000;

struct Cabling {
  std::map<BusId, int> links_to_gpu;
  int links_to_switches = 0;
};

Cabling read_cabling(const Library& nvml, Handle gpu, const std::string& root) {
  Cabling cabling;
  for (unsigned link = 0; link < most_links; ++link) {
    int is_active = 0, type = 0;
    if (!nvml.try_call("nvmlDeviceGetNvLinkState", gpu, link, &is_active) || is_active != 1) continue;
    // A guest sees no switch on its PCI bus, and an old driver cannot tell the type.
    PciInfo remote{};
    const bool has_address = nvml.try_call("nvmlDeviceGetNvLinkRemotePciInfo_v2", gpu, link, &remote);
    const bool is_switch =
        nvml.try_call("nvmlDeviceGetNvLinkRemoteDeviceType", gpu, link, &type)
            ? type == switch_device_type
            : read_number(root + "/sys/bus/pci/devices/" + to_text(remote.id()) + "/class") == switch_pci_class;
    if (is_switch) {
      ++cabling.links_to_switches;
    } else if (has_address) {
      ++cabling.links_to_gpu[remote.id()];
    }
  }
  return cabling;
}

}  // namespace

GpuSurvey read_nvml(const Sources& sources) {
  const Library nvml(sources.library_folder, {"libnvidia-ml.so.1"});
  if (!nvml) return {};
  nvml.call("nvmlInit_v2");
  const Shutdown shutdown{nvml, "nvmlShutdown"};
  unsigned count = 0;
  nvml.call("nvmlDeviceGetCount_v2", &count);

  GpuSurvey survey{"nvml"};
  std::vector<Cabling> cablings;
  for (unsigned index = 0; index < count; ++index) {
    Handle gpu = nullptr;
    // CUDA too leaves out a GPU that the process may not open.
    if (!nvml.try_call("nvmlDeviceGetHandleByIndex_v2", index, &gpu)) continue;
    PciInfo pci{};
    nvml.call("nvmlDeviceGetPciInfo_v3", gpu, &pci);
    char uuid[96] = {};
    nvml.try_call("nvmlDeviceGetUUID", gpu, &uuid[0], unsigned{sizeof uuid - 1});
    survey.gpus.push_back({Vendor::nvidia, pci.id(), uuid});
    cablings.push_back(read_cabling(nvml, gpu, sources.root));
  }
  for (int a = 0; a < std::ssize(cablings); ++a) {
    for (int b = 0; b < std::ssize(cablings); ++b) {
      const int direct = cablings[a].links_to_gpu[survey.gpus[b].bus_id];
      const int switched = std::min(cablings[a].links_to_switches, cablings[b].links_to_switches);
      if (direct > 0) survey.links[{a, b}] = {LinkType::nvlink, 1, direct};
      if (switched > direct) survey.links[{a, b}] = {LinkType::nvlink, 2, switched};
    }
  }
  return survey;
}

}  // namespace tutti::topology
