// Stands in for NVML, ROCm SMI and the CUDA runtime. MOCK_NVML is unset for 8 GPUs on an NVSwitch, "pairs" for NVLink
// bridges between GPUs i and i + 4, or "broken" for a driver that is not loaded.
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "gpu_facts.h"

using tutti::test::bus_of_gpu;
using tutti::test::xgmi_between;

namespace {

constexpr int invalid_argument = 2, not_supported = 3, driver_not_loaded = 9;
constexpr unsigned numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};

struct PciInfo {
  char legacy_bus_id[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char bus_id[32];
};

bool is_mode(std::string_view mode) {
  const char* value = std::getenv("MOCK_NVML");
  return value != nullptr && mode == value;
}

unsigned number_of(void* handle) { return *static_cast<const unsigned*>(handle); }

template <typename T, typename Value>
int give(T* out, Value value) {
  *out = static_cast<T>(value);
  return 0;
}

// ROCm SMI numbers the GPUs otherwise than the kernel does.
unsigned gpu_of(uint32_t smi_device) { return (smi_device + 2) % 8 ^ 1; }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int nvmlInit_v2() { return is_mode("broken") ? driver_not_loaded : 0; }
int nvmlShutdown() { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { return give(count, 8); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void** handle) {
  return give(handle, const_cast<unsigned*>(&numbers[index]));
}
int nvmlDeviceGetPciInfo_v3(void* gpu, PciInfo* pci) { return give(pci, PciInfo{.bus = bus_of_gpu(number_of(gpu))}); }
int nvmlDeviceGetUUID(void* gpu, char* text, unsigned bytes) {
  std::snprintf(text, bytes, "GPU-c0ffee0%u-1111-2222", number_of(gpu));
  return 0;
}
// One link of GPU 7 is down.
int nvmlDeviceGetNvLinkState(void* gpu, unsigned link, int* is_active) {
  if (link >= (is_mode("pairs") ? 4 : 18)) return invalid_argument;
  return give(is_active, is_mode("pairs") || number_of(gpu) != 7 || link != 5);
}
int nvmlDeviceGetNvLinkRemoteDeviceType(void*, unsigned, int* type) { return give(type, is_mode("pairs") ? 0 : 2); }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void* gpu, unsigned, PciInfo* pci) {
  return is_mode("pairs") ? give(pci, PciInfo{.bus = bus_of_gpu(number_of(gpu) ^ 4)}) : not_supported;
}

int rsmi_init(uint64_t) { return 0; }
int rsmi_shut_down() { return 0; }
int rsmi_num_monitor_devices(uint32_t* count) { return give(count, 8); }
int rsmi_dev_pci_id_get(uint32_t device, uint64_t* id) { return give(id, bus_of_gpu(gpu_of(device)) << 8); }
int rsmi_topo_get_link_type(uint32_t, uint32_t, uint64_t* hops, int* type) { return give(hops, 1) + give(type, 2); }
int rsmi_topo_get_link_weight(uint32_t a, uint32_t b, uint64_t* weight) {
  return give(weight, xgmi_between(gpu_of(a), gpu_of(b)).weight);
}
int rsmi_minmax_bandwidth_get(uint32_t a, uint32_t b, uint64_t* least, uint64_t* most) {
  const tutti::test::XgmiFacts facts = xgmi_between(gpu_of(a), gpu_of(b));
  return facts.weight == 30 ? not_supported : give(least, facts.least_bandwidth) + give(most, facts.most_bandwidth);
}

int cudaGetDeviceCount(int* count) { return give(count, 2); }
int cudaDeviceGetPCIBusId(char* text, int bytes, int device) {
  std::snprintf(text, bytes, "0000:%02X:00.0", device == 0 ? 0x2B : 0x01);
  return 0;
}
}
#pragma GCC visibility pop
