#include "handle.h"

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
    text += std::string(i == 0 ? "" : ", ") + handle.ports[i].name + " (" + name_of(handle.ports[i].fabric) + ")";
  }
  return text;
}

}  // namespace

Handle parse_handle(const void* bytes, size_t size) {
  Handle handle{};
  if (size == sizeof handle) std::memcpy(&handle, bytes, size);
  if (handle.magic != Handle::magic_number || handle.port_count < 1 || handle.port_count > max_rails ||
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
  bool is_taken[max_rails] = {};
  for (size_t led = 0; led < leader.port_count; ++led) {
    for (size_t followed = 0; followed < follower.port_count; ++followed) {
      if (is_taken[followed] || leader.ports[led].fabric != follower.ports[followed].fabric) continue;
      is_taken[followed] = true;
      pairs.push_back(connects ? PortPair{led, followed} : PortPair{followed, led});
      break;
    }
  }
  if (pairs.empty()) {
    throw Failure("no two ports can talk to each other: this rank has " + list_ports(own) + ", and the peer has " +
                  list_ports(peer) + ". Choose ports of one kind with TUTTI_IB_HCA or TUTTI_IB_GID_INDEX");
  }
  return pairs;
}

}  // namespace tutti::ib
