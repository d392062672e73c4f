#include "topology/machines.h"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "topology/gpu_facts.h"

namespace tutti::test {
namespace {

namespace fs = std::filesystem;

constexpr const char *nvidia_gpu = "0302 [10de:2330]", *amd_gpu = "1200 [1002:74a1]", *adapter = "0207 [15b3:1021]";

std::string device(const std::string& bus_id, const char* type) {
  return fmt::format(R"(<object type="PCIDev" pci_busid="{}" pci_type="{} [0000:0000] 00"/>)", bus_id, type) + "\n";
}

std::string host_bridge(unsigned bus, const std::string& below) {
  return fmt::format(
      R"(<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[{:02x}-{:02x}]">{}</object>)", bus,
      bus + 15, "\n" + below);
}

std::string bridge(const std::string& bus_id, unsigned first_bus, unsigned last_bus, const std::string& below) {
  return fmt::format(R"(<object type="Bridge" bridge_type="1-1" depth="1" bridge_pci="0000:[{:02x}-{:02x}]" )"
                     R"(pci_busid="{}" pci_type="0604 [1000:c030] [0000:0000] 00">{}</object>)",
                     first_bus, last_bus, bus_id, "\n" + below);
}

std::string object(const char* type, int index, unsigned cpus, unsigned nodes, const std::string& below = "") {
  return fmt::format(R"(<object type="{0}" os_index="{1}" cpuset="{2:#x}" complete_cpuset="{2:#x}" nodeset="{3:#x}" )"
                     R"(complete_nodeset="{3:#x}">{4}</object>)",
                     type, index, cpus, nodes, "\n" + below);
}

// One package and NUMA node for each PCI tree.
std::string describe(const std::vector<std::string>& pci_trees, int cpus_per_node) {
  const int nodes = static_cast<int>(pci_trees.size());
  std::string packages;
  for (int node = 0; node < nodes; ++node) {
    const unsigned cpus = ((1U << cpus_per_node) - 1) << node * cpus_per_node;
    std::string below = object("NUMANode", node, cpus, 1U << node);
    for (int cpu = node * cpus_per_node; cpu < (node + 1) * cpus_per_node; ++cpu)
      below += object("PU", cpu, 1U << cpu, 1U << node);
    packages += object("Package", node, cpus, 1U << node, below + pci_trees[node]);
  }
  return "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<!DOCTYPE topology SYSTEM \"hwloc2.dtd\">\n"
         "<topology version=\"2.0\">\n" +
         object("Machine", 0, (1U << nodes * cpus_per_node) - 1, (1U << nodes) - 1, packages) + "\n</topology>\n";
}

void set_variable(const char* name, const char* value) { value == nullptr ? unsetenv(name) : setenv(name, value, 1); }

}  // namespace

Variable::Variable(const char* name, const char* value) : name_(name) {
  if (const char* before = std::getenv(name)) before_ = before;
  set_variable(name, value);
}

Variable::~Variable() { set_variable(name_, before_ ? before_->c_str() : nullptr); }

Machine::Machine(Kind kind, int cpus_per_node) : root_(fs::temp_directory_path() / "tutti-machine-XXXXXX") {
  if (mkdtemp(root_.data()) == nullptr) throw std::runtime_error("cannot create " + root_);
  for (const char* name : {"libnvidia-ml.so.1", "librocm_smi64.so", "libcudart.so.12"}) {
    fs::create_directories(root_ + "/lib");
    fs::create_symlink(MOCK_VENDORS_PATH, root_ + "/lib/" + name);
  }
  write("/sys/class/net/lo/mtu", "65536\n");
  std::vector<std::string> trees;
  if (kind == Kind::nvswitch || kind == Kind::xgmi) {
    const char* gpu = kind == Kind::xgmi ? amd_gpu : nvidia_gpu;
    trees = {add_gpu_switch(0, gpu) + add_gpu_switch(1, gpu), add_gpu_switch(2, gpu) + add_gpu_switch(3, gpu)};
    if (kind == Kind::xgmi) add_kfd_nodes();
  } else if (kind == Kind::sriov_host) {
    trees = {add_sriov_card(0, 2), add_sriov_card(1, 1)};
  } else if (kind == Kind::cloud_guest) {
    std::string functions;
    for (int function = 0; function < 4; ++function) {
      const std::string id = fmt::format("0000:00:05.{}", function), path = "/sys/devices/pci0000:00/" + id;
      functions += device(id, "0207 [15b3:101e]");
      add_adapter(fmt::format("mlx5_{}", function), path, "100 Gb/sec (4X EDR)");
      write(path + "/vendor", "0x15b3\n");
      write(path + "/device", "0x101e\n");
    }
    trees = {host_bridge(0, functions)};
  } else if (kind == Kind::wsl2) {
    write("/dev/dxg", "");
    trees = {host_bridge(0, device("0000:00:00.0", "0302 [1414:008e]"))};
  } else {
    add_adapter("wlan0", "/sys/devices/pci0000:00/0000:00:14.3", "-1");
    trees = {host_bridge(0, device("0000:00:02.0", "0300 [8086:46a6]") + device("0000:00:14.3", "0280 [8086:51f0]"))};
  }
  write("/host.xml", describe(trees, cpus_per_node));
  write("/sys/devices/system/node/online", trees.size() > 1 ? "0-1\n" : "0\n");
}

Machine::~Machine() {
  std::error_code ignored;
  fs::remove_all(root_, ignored);
}

void Machine::write(const std::string& path, const std::string& text) const {
  fs::create_directories(fs::path(root_ + path).parent_path());
  std::ofstream(root_ + path) << text;
}

void Machine::remove(const std::string& path) const { fs::remove_all(root_ + path); }

void Machine::link(const std::string& path, const std::string& target) const {
  fs::create_directories(fs::path(root_ + path).parent_path());
  fs::create_directories(root_ + target);
  fs::create_symlink(root_ + target, root_ + path);
}

void Machine::add_adapter(const std::string& name, const std::string& pci_path, const std::string& speed) const {
  const bool has_rdma = name.starts_with("mlx5");
  const std::string folder = (has_rdma ? "/sys/class/infiniband/" : "/sys/class/net/") + name;
  link(folder + "/device", pci_path);
  write(folder + (has_rdma ? "/ports/1/rate" : "/speed"), speed + "\n");
  if (has_rdma) link("/sys/class/net/ip_" + name + "/device", pci_path);
}

std::string Machine::add_gpu_switch(int number, const char* gpu_type) const {
  const unsigned bus = 0x10 * (number + 1);
  const std::string port = fmt::format("0000:{:02x}:01.0", bus);
  std::string below;
  for (int slot = 0; slot < 4; ++slot) {
    const std::string id = fmt::format("0000:{:02x}:00.0", bus + 1 + slot);
    below += device(id, slot < 2 ? gpu_type : adapter);
    if (slot < 2) continue;
    add_adapter(fmt::format("mlx5_{}", 2 * number + slot - 2),
                fmt::format("/sys/devices/pci0000:{:02x}/{}/{}", bus, port, id), "400 Gb/sec (4X NDR)");
  }
  return host_bridge(bus, bridge(port, bus + 1, bus + 4, below));
}

// The virtual functions are on a bus of their own, and the XML does not have them.
std::string Machine::add_sriov_card(int node, int ports) const {
  const unsigned bus = 0x10 * (node + 1);
  const std::string folder = fmt::format("/sys/devices/pci0000:{:02x}/", bus);
  std::string functions;
  for (int port = 0; port < ports; ++port) {
    const std::string id = fmt::format("0000:{:02x}:00.{}", bus + 1, port);
    functions += device(id, adapter);
    add_adapter(fmt::format("eth{}", 2 * node + port), folder + id, "200000");
    for (int function = 2 * port; function < 2 * port + 2; ++function) {
      const std::string path = folder + fmt::format("0000:{:02x}:00.{}", bus + 2, function);
      add_adapter(fmt::format("mlx5_{}", 4 * node + function), path, "200 Gb/sec (4X HDR)");
      link(path + "/physfn", folder + id);
    }
  }
  return host_bridge(bus, functions);
}

void Machine::add_kfd_nodes() const {
  const auto folder = [](unsigned node) { return fmt::format("/sys/class/kfd/kfd/topology/nodes/{}/", node); };
  constexpr unsigned cpu_nodes = 4;  // So that node 10 must sort after node 9.
  for (unsigned node = 0; node < cpu_nodes; ++node) write(folder(node) + "gpu_id", "0\n");
  for (unsigned gpu = 0; gpu < 8; ++gpu) {
    const std::string own = folder(cpu_nodes + gpu);
    write(own + "gpu_id", fmt::format("{}\n", 5000 + gpu));
    write(own + "properties", fmt::format("simd_count 1216\nvendor_id 4098\nlocation_id {}\ndomain 0\nunique_id {}\n",
                                          bus_of_gpu(gpu) << 8, 0xabcdef0000000000 + gpu));
    write(own + "io_links/0/properties", "type 2\nnode_to 0\nweight 20\n");
    for (unsigned hop = 1; hop < 8; ++hop) {
      const unsigned peer = (gpu + hop) % 8;
      const XgmiFacts facts = xgmi_between(gpu, peer);
      write(own + fmt::format("io_links/{}/properties", hop),
            fmt::format("type 11\nnode_from {}\nnode_to {}\nweight {}\nmin_bandwidth {}\nmax_bandwidth {}\n",
                        cpu_nodes + gpu, cpu_nodes + peer, facts.weight, facts.least_bandwidth, facts.most_bandwidth));
    }
  }
}

std::vector<topology::NetDevice> devices_of(const topology::Topology& host) {
  std::vector<topology::NetDevice> devices;
  for (const topology::Adapter& one : host.adapters) {
    if (one.has_rdma) devices.push_back({one.pci_path, one.megabits_per_second});
  }
  return devices;
}

}  // namespace tutti::test
