// One host's NUMA nodes, GPUs and network adapters, and what joins them. A Topology is plain data that any thread may
// read. This library uses nothing else of the runtime, so that the `tutti` command can link it too.
//
// NUMA nodes and the PCI tree come from hwloc 2.1 or later, and adapters from sysfs. NVIDIA's GPUs come from NVML,
// AMD's from KFD or ROCm SMI, and those whose driver does not answer from the PCI tree. A job detects them only where
// there is a description or a choice to make, and starts no GPU runtime for it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::topology {

// A PCI function: the domain from bit 16 up, then 8 bits of bus, 5 of device and 3 of function.
enum class BusId : uint64_t {};

constexpr BusId make_bus_id(uint64_t domain, uint64_t bus, uint64_t device, uint64_t function) {
  return BusId{domain << 16 | bus << 8 | device << 3 | function};
}
// What the functions of one device share.
constexpr BusId first_function(BusId id) { return BusId{static_cast<uint64_t>(id) & ~uint64_t{7}}; }
// Takes "0000:3b:00.0" in either case, with a domain of any width or none.
std::optional<BusId> parse_bus_id(std::string_view text);
// The last PCI function in a sysfs path.
std::optional<BusId> bus_id_in_path(std::string_view path);
std::string to_text(BusId id);

// Where something hangs. -1 stands for unknown.
struct Place {
  int package = -1;
  int numa_node = -1;
  std::vector<std::string> bridges;  // From the host bridge down.
};

// What two places share. Each bridge that they share below the host bridge adds one more.
enum Nearness : int { same_host, same_package, same_numa_node, same_host_bridge, same_switch };
int nearness(const Place& a, const Place& b);

struct NumaNode {
  int id = 0;
  int package = -1;
  std::vector<int> cpus;  // Rising.
};

enum class Vendor : uint8_t { nvidia, amd };

struct Gpu {
  Vendor vendor = Vendor::nvidia;
  BusId bus_id{};
  std::string uuid;  // As the *_VISIBLE_DEVICES variables spell it, or empty.
};

enum class LinkType : uint8_t { pcie, xgmi, nvlink };

struct GpuLink {
  LinkType type = LinkType::pcie;
  int hops = 2;
  int count = 1;
  bool operator==(const GpuLink&) const = default;
};

struct Adapter {
  std::string name;
  std::string pci_path;
  BusId bus_id{};
  uint64_t megabits_per_second = 0;  // 0 where unknown.
  bool has_rdma = false;
  bool is_virtual = false;                 // An SR-IOV virtual function.
  std::optional<BusId> physical_function;  // Of a virtual function. A guest cannot see it.

  // Adapters with the same value are ports of one card. Virtual functions never are, however they are numbered.
  BusId card() const { return is_virtual ? bus_id : first_function(bus_id); }
};

struct Topology {
  std::vector<NumaNode> numa_nodes;
  std::map<BusId, Place> pci_places;
  std::vector<Gpu> gpus;                    // Of one vendor, in its order.
  std::vector<std::vector<GpuLink>> links;  // By two indices into `gpus`.
  std::vector<int> visible_gpus;            // Indices into `gpus`, by the GPU runtime's device number.
  std::vector<Adapter> adapters;
  std::string gpu_source;             // "nvml", "kfd", "rocm-smi", "runtime" or "pci". Empty without GPUs.
  std::vector<std::string> problems;  // One sentence for each source that should have answered and did not.

  // A virtual function has the place of its physical function.
  Place place_of(BusId id) const;
  // The function that owns the cable: the physical one behind a virtual one, else `id` itself.
  BusId physical_function_of(BusId id) const;
};

struct Sources {
  std::string xml_file;        // Describes CPUs and the PCI tree. Empty: hwloc detects them.
  std::string root;            // Stands before /sys, /proc and /dev.
  std::string library_folder;  // Holds the vendors' libraries. Empty: the loader's path.
  bool use_rocm_smi = false;
  // Under WSL2 only the GPU runtime knows the GPUs, and an application may want to start that itself.
  bool may_start_gpu_runtime = false;
};

// Reads the *_VISIBLE_DEVICES variables too. Throws std::runtime_error where hwloc fails.
Topology discover(const Sources& sources);
// Discovers once for each process and description. A failure gives an empty topology with a problem.
std::shared_ptr<const Topology> discover_once(const std::string& xml_file, bool use_rocm_smi);
// Whether there are several NUMA nodes or GPUs. It reads only a few files.
bool has_choices(const std::string& root);

}  // namespace tutti::topology
