#include "handle.h"

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

#include "wire.h"

namespace tutti::ib {
namespace {

static_assert(sizeof(Handle) <= TUTTI_NET_MAX_HANDLE_BYTES);

bool is_plausible(const PortAddress& port) {
  return port.name[sizeof port.name - 1] == '\0' && port.mtu >= IBV_MTU_256 && port.mtu <= IBV_MTU_4096 &&
         port.max_write_bytes >= max_record_bytes;
}

std::string list_ports(const Handle& handle) {
  std::string text;
  for (size_t i = 0; i < handle.port_count; ++i) {
    const PortAddress& port = handle.ports[i];
    char address[INET6_ADDRSTRLEN] = "";
    inet_ntop(AF_INET6, port.gid.raw, address, sizeof address);
    text += std::string(i == 0 ? "" : ", ") + port.name + " (" + name_of(port.fabric) + ", " + address + ")";
  }
  return text;
}

bool share_subnet(const PortAddress& one, const PortAddress& other) {
  const int bits = std::min<int>(std::max(one.subnet_bits, other.subnet_bits), 128);
  if (std::memcmp(one.gid.raw, other.gid.raw, bits / 8) != 0) return false;
  return bits % 8 == 0 || (one.gid.raw[bits / 8] ^ other.gid.raw[bits / 8]) >> (8 - bits % 8) == 0;
}

enum class Reach { none, by_router, in_subnet };

Reach reach_between(const PortAddress& one, const PortAddress& other, Crossing crossing) {
  if (one.fabric != other.fabric || one.is_routable != other.is_routable) return Reach::none;
  if (share_subnet(one, other)) return Reach::in_subnet;
  // InfiniBand routers are rare.
  return one.is_routable || crossing == Crossing::freely ? Reach::by_router : Reach::none;
}

// Gives the leader's port as `own`. Only the best reach counts: where some ports share a subnet, no router is assumed.
template <typename Fits>
std::vector<PortPair> match_ports(const Handle& leader, const Handle& follower, const Fits& fits) {
  const auto reach = [&](size_t led, size_t followed) {
    return reach_between(leader.ports[led], follower.ports[followed], leader.crossing);
  };
  Reach best = Reach::by_router;
  for (size_t led = 0; led < leader.port_count; ++led) {
    for (size_t followed = 0; followed < follower.port_count; ++followed) best = std::max(best, reach(led, followed));
  }
  std::vector<PortPair> pairs;
  bool is_taken[max_offered_ports] = {};
  for (size_t led = 0; led < leader.port_count && pairs.size() < max_rails; ++led) {
    for (size_t followed = 0; followed < follower.port_count; ++followed) {
      if (is_taken[followed] || reach(led, followed) != best) continue;
      if (!fits(leader.ports[led], follower.ports[followed])) continue;
      is_taken[followed] = true;
      pairs.push_back({led, followed});
      break;
    }
  }
  return pairs;
}

std::vector<PortPair> match_rails_first(const Handle& leader, const Handle& follower, Standing worst) {
  using Address = const PortAddress&;
  const auto match = [&](Standing limit, const auto& fits) {
    return match_ports(leader, follower, [&](Address one, Address other) {
      return std::max(one.standing, other.standing) <= limit && fits(one, other);
    });
  };
  // A spare on the same rail is surer to reach the peer than a preferred port on another.
  for (const Standing limit : {worst, std::max(worst, Standing::spare)}) {
    if (leader.crossing == Crossing::freely) break;
    std::vector<PortPair> pairs = match(limit, [](Address one, Address other) { return one.rail == other.rail; });
    if (!pairs.empty()) return pairs;
  }
  // An IP subnet is one network wherever its adapters sit. Separate InfiniBand fabrics often have the same prefix.
  return match(worst, [&](Address one, Address other) {
    return leader.crossing != Crossing::never || (one.is_routable && share_subnet(one, other));
  });
}

}  // namespace

Handle parse_handle(const void* bytes, size_t size) {
  Handle handle{};
  if (size == sizeof handle) std::memcpy(&handle, bytes, size);
  if (handle.magic != Handle::magic_number || handle.port_count < 1 || handle.port_count > max_offered_ports ||
      handle.queue_pairs < 1 || handle.queue_pairs > max_queue_pairs ||
      !std::all_of(handle.ports, handle.ports + handle.port_count, is_plausible)) {
    throw Failure("its handle is not from this version of the ib plugin. Run the same build on every rank");
  }
  return handle;
}

std::vector<PortPair> pair_ports(const Handle& own, const Handle& peer, bool connects) {
  // The connecting side's order leads, so that both sides get the same list.
  const Handle& leader = connects ? own : peer;
  const Handle& follower = connects ? peer : own;
  std::vector<PortPair> pairs;
  for (const Standing worst : {Standing::preferred, Standing::spare, Standing::last_resort, Standing::avoided}) {
    if (pairs.empty()) pairs = match_rails_first(leader, follower, worst);
  }
  if (pairs.empty()) {
    throw Failure("no two ports can talk to each other: this rank has " + list_ports(own) + ", and the peer has " +
                  list_ports(peer) + ". Choose ports of one network with TUTTI_IB_HCA or TUTTI_IB_GID_INDEX. " +
                  "TUTTI_CROSS_NIC=0 offers the ports of all rails, and 1 joins different rails and subnets");
  }
  if (!connects) {
    for (PortPair& pair : pairs) std::swap(pair.own, pair.peer);
  }
  return pairs;
}

}  // namespace tutti::ib
