// Puts the topology to use. Each rank states its Position; from those of all ranks of a host follow each one's network
// devices and their order in rings. Pure functions: the same arguments give the same answer on every rank.
//
// A rank takes the nearest of the devices that have at least half the speed of the fastest, and never two virtual
// functions of one physical function. Devices without a PCI path are all equally near. A rank without a GPU is placed
// by the CPUs that it is bound to. GPU calls go by the GPU of their stream, and share devices out as if each GPU had a
// rank. A sub-group keeps the ring order of the world.
#pragma once

#include <span>
#include <tuple>

#include "topology/home.h"
#include "topology/topology.h"

namespace tutti::topology {

// A device of the network plugin.
struct NetDevice {
  std::string pci_path;  // May be empty.
  uint64_t megabits_per_second = 0;
};

// What the other ranks of the host need to know about a rank.
struct Position {
  int numa_node = -1;
  std::optional<BusId> gpu;
  std::map<BusId, int> speed_to_gpu;  // Higher is faster. It has the hidden GPUs too, which other ranks may use.
  std::vector<int> nearest_devices;   // All are equally near.
  std::vector<BusId> cables;          // For each of those; virtual functions of one physical function share a value.

  static auto fields(auto& self) {
    return std::tie(self.numa_node, self.nearest_devices, self.cables, self.gpu, self.speed_to_gpu);
  }
};

// The rank's GPU is the visible one with number `local_rank` modulo their count. `allowed_cpus` is rising.
Position find_position(const Topology& topology, int local_rank, std::span<const int> allowed_cpus,
                       std::span<const NetDevice> devices);

// The position's NUMA node, with those of its CPUs that are allowed. Nowhere if there are none, or there is no choice.
Home find_home(const Topology& topology, const Position& position, std::span<const int> allowed_cpus);

// Ranks with the same nearest devices take them in turn, and a rank gets several where there are enough. Never empty.
std::vector<int> choose_devices(std::span<const Position> host, int local_rank);

// Each local rank's place in the ring whose slowest GPU link is fastest; without GPUs, in the order of NUMA nodes.
// Ranks that share a GPU or a node share a place.
std::vector<int> choose_ring_places(std::span<const Position> host);

// What suits the GPU that a rank really has, whichever ranks use the others.
struct GpuSeat {
  std::vector<int> devices;  // Empty where the GPU's place is unknown.
  int ring_place = 0;
  int link_bytes_per_ns = 0;  // To the other GPUs together, roughly. 0 where unknown.
};
GpuSeat find_gpu_seat(const Topology& topology, BusId gpu, std::span<const NetDevice> devices);

// False where only PCIe joins the two, through different CPU packages: that is slow, where it works at all.
bool suits_peer_access(const Topology& topology, BusId a, BusId b);

}  // namespace tutti::topology
