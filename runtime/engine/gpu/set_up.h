// What a group's members agree on before its first collective on GPUs.
#pragma once

#include "engine/gpu/peer_routes.h"
#include "plan/gpu.h"

namespace tutti {

// The same on every member, but for the last two.
struct GpuTerms {
  plan::Shape shape;
  plan::GpuMachine machine;
  OperatorSets network_operators{};
  // On a leader of the network's reduction.
  int next_leader = TUTTI_NO_RANK;
  bool network_takes_device_memory = false;
};

// Ranks that share a GPU wait for each other's blocks, so all must fit at once, and leave room for a second kernel
// each.
inline uint32_t share_of_blocks(uint32_t multiprocessors, uint32_t sharers) {
  return std::max(multiprocessors / (2 * sharers), 1U);
}

// A call on the host, which waits for all members and settles all routes. Any failure fails the group.
GpuTerms set_up_gpus(Communicator& communicator, const device::Device& device, PeerRoutes& routes, GroupProxy& proxy);

}  // namespace tutti
