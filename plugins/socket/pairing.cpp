#include "pairing.h"

#include <algorithm>
#include <span>

namespace tutti::tcp {
namespace {

bool share_prefix(const OfferedAddress& one, const OfferedAddress& other, size_t bits) {
  for (size_t bit = 0; bit < std::min(bits, 8 * one.ip.size()); ++bit) {
    if (((one.ip[bit / 8] ^ other.ip[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
  }
  return one.ip_version == other.ip_version;
}

bool has_address(const Handle& handle, const OfferedAddress& address) {
  return std::ranges::any_of(std::span(handle.addresses).first(handle.address_count),
                             [&](const OfferedAddress& one) { return share_prefix(one, address, 128); });
}

}  // namespace

std::vector<AddressPair> pair_addresses(const Handle& own, const Handle& peer) {
  std::vector<AddressPair> pairs;
  const auto interfaces_in_use = [&](const OfferedAddress& from, const OfferedAddress& to) {
    bool uses_own = false, uses_peers = false;
    for (const AddressPair& pair : pairs) {
      uses_own |= own.addresses[*pair.own].interface == from.interface;
      uses_peers |= peer.addresses[pair.peer].interface == to.interface;
    }
    return int{uses_own} + int{uses_peers};
  };
  for (const int shared_interfaces : {0, 1}) {
    for (size_t peers = 0; peers < peer.address_count; ++peers) {
      for (size_t ours = 0; ours < own.address_count; ++ours) {
        const OfferedAddress &from = own.addresses[ours], &to = peer.addresses[peers];
        const bool are_neighbours = share_prefix(from, to, std::max(from.prefix_bits, to.prefix_bits)) &&
                                    !has_address(own, to) && !has_address(peer, from);
        if (are_neighbours && interfaces_in_use(from, to) == shared_interfaces) pairs.push_back({ours, peers});
      }
    }
  }
  for (size_t peers = 0; peers < peer.address_count; ++peers) {
    if (std::ranges::find(pairs, peers, &AddressPair::peer) == pairs.end()) pairs.push_back({std::nullopt, peers});
  }
  std::ranges::stable_sort(pairs, {}, &AddressPair::peer);
  return pairs;
}

}  // namespace tutti::tcp
