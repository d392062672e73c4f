// The handle that the runtime carries to the peer, and the pairing of ports that both sides derive from the two.
//
// The lower rank offers its nearest ports. The higher prepares up to 16, at a descriptor each, and frees those that
// find no partner. Where some ports share a subnet, only those are paired, even across rails and under
// TUTTI_CROSS_NIC=0. Otherwise RoCE v2 is taken to be routed. InfiniBand subnets are never joined by FLID.
#pragma once

#include <vector>

#include "gid.h"

namespace tutti::ib {

// How gladly a rank uses a port.
enum class Standing : uint8_t {
  preferred,
  spare,        // It is offered in case the peer has lost the ports on the preferred rails.
  last_resort,  // It is slower or on another fabric than the rank's nearest.
  avoided,      // It is down, or has lately lost touch with the peer.
};

struct PortAddress {
  char name[IBV_SYSFS_NAME_MAX + 8];
  ibv_gid gid;
  uint16_t lid;
  uint32_t rail;
  Fabric fabric;
  uint8_t is_routable, subnet_bits;
  uint8_t mtu;  // An ibv_mtu.
  uint8_t needs_global_route;
  Standing standing;
  uint32_t max_write_bytes;
  uint32_t mailbox_key;
  uint32_t greeter;  // This and the following are numbers of queue pairs.
  uint32_t lanes[max_queue_pairs];
};

struct Handle {
  static constexpr uint32_t magic_number = 0x54'49'42'04;  // "TIB", and the version of wire.h.

  uint32_t magic = magic_number;
  uint32_t nonce;  // 24 bits. Keeps out packets meant for an earlier owner of the same queue pair numbers.
  uint64_t mailbox_address;
  uint32_t port_count, queue_pairs;
  Crossing crossing = Crossing::if_needed;
  uint8_t can_move = 0;                  // Another port could take the place of the nearest.
  PortAddress ports[max_offered_ports];  // Nearest first.
};

// Throws unless the bytes are a handle of this version.
Handle parse_handle(const void* bytes, size_t size);

struct PortPair {
  size_t own, peer;
};

// Pairs ports that can reach each other, each at most once: rail with rail, or where the connecting side's setting
// allows it, nearest with nearest. A port of worse standing counts only if no better one pairs. Throws where there is
// no pair.
std::vector<PortPair> pair_ports(const Handle& own, const Handle& peer, bool connects);

}  // namespace tutti::ib
