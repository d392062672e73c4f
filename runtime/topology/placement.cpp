#include "topology/placement.h"

#include <algorithm>
#include <set>

namespace tutti::topology {
namespace {

// Any direct or switched GPU link beats a relayed one, and that beats the nearest PCIe path.
int speed_of(const GpuLink& link, int pci_nearness) {
  if (link.type == LinkType::pcie) return pci_nearness;
  return link.type == LinkType::xgmi && link.hops > 1 ? 50 : 100 * link.count;
}

std::vector<int> allowed_on(const NumaNode& node, std::span<const int> allowed_cpus) {
  std::vector<int> cpus;
  std::set_intersection(node.cpus.begin(), node.cpus.end(), allowed_cpus.begin(), allowed_cpus.end(),
                        std::back_inserter(cpus));
  return cpus;
}

// One for each NUMA node on which the rank may run. A node of memory alone repeats the CPUs of an earlier one.
std::vector<Place> places_of_cpus(const Topology& topology, std::span<const int> allowed_cpus) {
  std::vector<Place> places;
  std::set<int> seen;
  for (const NumaNode& node : topology.numa_nodes) {
    const size_t seen_before = seen.size();
    for (const int cpu : allowed_on(node, allowed_cpus)) seen.insert(cpu);
    if (seen.size() > seen_before) places.push_back({node.package, node.id});
  }
  return places;
}

void find_nearest_devices(const Topology& topology, std::span<const Place> origins, std::span<const NetDevice> devices,
                          Position& position) {
  uint64_t fastest = 0;
  for (const NetDevice& device : devices) fastest = std::max(fastest, device.megabits_per_second);
  std::pair<int, uint64_t> best{-1, 0};
  for (int index = 0; index < std::ssize(devices); ++index) {
    const NetDevice& device = devices[index];
    // A management port is no choice, however near.
    if (device.megabits_per_second != 0 && device.megabits_per_second * 2 < fastest) continue;
    const std::optional<BusId> id = bus_id_in_path(device.pci_path);
    const Place place = id ? topology.place_of(*id) : Place{};
    std::pair<int, uint64_t> merit{same_host, device.megabits_per_second};
    for (const Place& origin : origins) merit.first = std::max(merit.first, nearness(origin, place));
    if (merit < best) continue;
    if (merit > best) {
      position.nearest_devices.clear();
      position.cables.clear();
      best = merit;
    }
    position.nearest_devices.push_back(index);
    // The ports of one physical function have a cable each, as has a device without an address.
    const bool is_virtual = id && topology.physical_function_of(*id) != *id;
    position.cables.push_back(is_virtual ? topology.physical_function_of(*id) : BusId{~static_cast<uint64_t>(index)});
  }
}

// -1 where it is not among the topology's GPUs.
int index_of_gpu(const Topology& topology, BusId id) {
  const auto found =
      std::find_if(topology.gpus.begin(), topology.gpus.end(), [&](const Gpu& gpu) { return gpu.bus_id == id; });
  return found == topology.gpus.end() ? -1 : static_cast<int>(found - topology.gpus.begin());
}

// What is reached in practice. NVLinks lead to a switch, and each xGMI link to one GPU.
int bytes_per_ns_of(std::span<const GpuLink> links, int own) {
  constexpr int of_pcie = 20, of_an_nvlink = 20, of_an_xgmi_link = 40;
  int switched = of_pcie, direct = 0;
  for (int other = 0; other < std::ssize(links); ++other) {
    const GpuLink& link = links[other];
    if (other != own && link.type == LinkType::nvlink) switched = std::max(switched, link.count * of_an_nvlink);
    if (other != own && link.type == LinkType::xgmi && link.hops == 1) direct += link.count * of_an_xgmi_link;
  }
  return std::max(switched, direct);
}

// `origins` count where the rank has no GPU, or the GPU's place is unknown.
Position position_with_gpu(const Topology& topology, int own, std::vector<Place> origins,
                           std::span<const NetDevice> devices) {
  Position position;
  if (own >= 0) {
    position.gpu = topology.gpus[own].bus_id;
    const Place place = topology.place_of(*position.gpu);
    for (int other = 0; other < std::ssize(topology.gpus); ++other) {
      const BusId id = topology.gpus[other].bus_id;
      position.speed_to_gpu[id] = speed_of(topology.links[own][other], nearness(place, topology.place_of(id)));
    }
    if (!place.bridges.empty()) origins = {place};
  }
  if (origins.size() == 1) position.numa_node = origins[0].numa_node;
  find_nearest_devices(topology, origins, devices, position);
  return position;
}

}  // namespace

Position find_position(const Topology& topology, int local_rank, std::span<const int> allowed_cpus,
                       std::span<const NetDevice> devices) {
  const std::vector<int>& visible = topology.visible_gpus;
  return position_with_gpu(topology, visible.empty() ? -1 : visible[local_rank % visible.size()],
                           places_of_cpus(topology, allowed_cpus), devices);
}

GpuSeat find_gpu_seat(const Topology& topology, BusId gpu, std::span<const NetDevice> devices) {
  const Place place = topology.place_of(gpu);
  const int own = index_of_gpu(topology, gpu);
  std::vector<Position> host;
  if (own < 0) host.push_back(position_with_gpu(topology, own, {place}, devices));
  for (int index = 0; own >= 0 && index < std::ssize(topology.gpus); ++index)
    host.push_back(position_with_gpu(topology, index, {}, devices));
  GpuSeat seat;
  if (!place.bridges.empty() && !devices.empty()) seat.devices = choose_devices(host, std::max(own, 0));
  if (own < 0) return seat;
  seat.ring_place = choose_ring_places(host)[own];
  seat.link_bytes_per_ns = bytes_per_ns_of(topology.links[own], own);
  return seat;
}

bool suits_peer_access(const Topology& topology, BusId a, BusId b) {
  const int first = index_of_gpu(topology, a), second = index_of_gpu(topology, b);
  // Without a vendor's word on the links, the GPUs may well have one.
  if (first < 0 || second < 0 || topology.gpu_source == "pci" || topology.links[first][second].type != LinkType::pcie)
    return true;
  const int package = topology.place_of(a).package, other_package = topology.place_of(b).package;
  return package < 0 || other_package < 0 || package == other_package;
}

Home find_home(const Topology& topology, const Position& position, std::span<const int> allowed_cpus) {
  if (topology.numa_nodes.size() < 2) return {};
  for (const NumaNode& node : topology.numa_nodes) {
    if (node.id != position.numa_node) continue;
    std::vector<int> cpus = allowed_on(node, allowed_cpus);
    if (!cpus.empty()) return {node.id, std::move(cpus)};
  }
  return {};
}

std::vector<int> choose_devices(std::span<const Position> host, int local_rank) {
  const Position& own = host[local_rank];
  const size_t count = own.nearest_devices.size();
  if (count == 0) return {0};
  const auto competes = [&](const Position& other) {
    return other.nearest_devices == own.nearest_devices && other.cables == own.cables;
  };
  const size_t place = std::count_if(host.begin(), host.begin() + local_rank, competes);
  const size_t rivals = std::count_if(host.begin(), host.end(), competes);

  // The first function on every cable is dealt before the second on any.
  std::map<BusId, int> functions_on;
  std::vector<std::pair<int, size_t>> deck;
  for (size_t i = 0; i < count; ++i) deck.emplace_back(functions_on[own.cables[i]]++, i);
  std::sort(deck.begin(), deck.end());
  if (rivals >= functions_on.size()) return {own.nearest_devices[deck[place % count].second]};
  std::vector<int> devices;
  for (size_t i = place; i < functions_on.size(); i += rivals) devices.push_back(own.nearest_devices[deck[i].second]);
  return devices;
}

}  // namespace tutti::topology
