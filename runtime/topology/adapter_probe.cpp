// Network adapters on the PCI bus, from sysfs.
#include <algorithm>
#include <climits>
#include <cstdlib>

#include "topology/probes.h"

namespace tutti::topology {
namespace {

std::string resolve(const std::string& path) {
  char resolved[PATH_MAX];
  return realpath(path.c_str(), resolved) == nullptr ? "" : resolved;
}

// In a guest only the device id tells a virtual function: Mellanox's, then Amazon's ENA and EFA, then Intel's.
bool has_virtual_device_id(const std::string& folder) {
  constexpr uint32_t ids[] = {0x15b3'1004, 0x15b3'1012, 0x15b3'1014, 0x15b3'1016, 0x15b3'1018,
                              0x15b3'101a, 0x15b3'101c, 0x15b3'101e, 0x1d0f'ec20, 0x1d0f'efa0,
                              0x1d0f'efa1, 0x1d0f'efa2, 0x8086'10ed, 0x8086'154c, 0x8086'1889};
  const uint64_t id = read_number(folder + "/vendor") << 16 | read_number(folder + "/device");
  return std::find(std::begin(ids), std::end(ids), id) != std::end(ids);
}

// `class_folder` is the adapter's in /sys/class. Nothing for loopback, bridges and the like.
std::optional<Adapter> read_adapter(const std::string& root, const std::string& class_folder, const std::string& name) {
  const std::string folder = resolve(class_folder + "/device");
  const std::optional<BusId> id = bus_id_in_path(folder);
  if (!id) return std::nullopt;
  const std::string real_root = root.empty() ? "" : resolve(root);
  Adapter adapter{.name = name,
                  .pci_path = folder.starts_with(real_root + "/") ? folder.substr(real_root.size()) : folder,
                  .bus_id = *id,
                  .physical_function = bus_id_in_path(resolve(folder + "/physfn"))};
  adapter.is_virtual = adapter.physical_function || has_virtual_device_id(folder);
  return adapter;
}

// Of the fastest port. A rate reads like "2.5 Gb/sec (1X SDR)", whatever the locale.
uint64_t rdma_megabits(const std::string& class_folder) {
  uint64_t fastest = 0;
  for (const std::string& port : list_folder(class_folder + "/ports")) {
    const std::string rate = read_file(class_folder + "/ports/" + port + "/rate");
    char* rest = nullptr;
    const uint64_t gigabits = std::strtoull(rate.c_str(), &rest, 10);
    const bool has_tenths = rest[0] == '.' && rest[1] >= '0' && rest[1] <= '9';
    fastest = std::max<uint64_t>(fastest, gigabits * 1000 + (has_tenths ? (rest[1] - '0') * 100 : 0));
  }
  return fastest;
}

}  // namespace

std::vector<Adapter> read_adapters(const std::string& root) {
  std::vector<Adapter> adapters;
  for (const bool has_rdma : {true, false}) {
    const std::string folder = root + (has_rdma ? "/sys/class/infiniband/" : "/sys/class/net/");
    for (const std::string& name : list_folder(folder)) {
      std::optional<Adapter> adapter = read_adapter(root, folder + name, name);
      if (!adapter) continue;
      // An RDMA adapter has an IP interface too.
      const auto is_its_rdma_side = [&](const Adapter& other) {
        return other.has_rdma && other.bus_id == adapter->bus_id;
      };
      if (!has_rdma && std::any_of(adapters.begin(), adapters.end(), is_its_rdma_side)) continue;
      adapter->has_rdma = has_rdma;
      adapter->megabits_per_second = has_rdma ? rdma_megabits(folder + name) : interface_megabits(name, root);
      adapters.push_back(std::move(*adapter));
    }
  }
  return adapters;
}

}  // namespace tutti::topology
