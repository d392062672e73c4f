// Which addresses of two hosts are tried as rails. Pure.
#pragma once

#include <optional>
#include <vector>

#include "wire.h"

namespace tutti::tcp {

// Places in the two handles. Without `own`, the way leads through a router or back to this host.
struct AddressPair {
  std::optional<size_t> own;
  size_t peer;

  bool operator==(const AddressPair&) const = default;
};

// Every interface of either host gets a partner in its subnet, and where there are enough, one of its own. An address
// that both hosts have, such as docker0's, gets none. The peer's addresses that are left over are paired with nothing.
// The pairs are in the order of the peer's addresses.
std::vector<AddressPair> pair_addresses(const Handle& own, const Handle& peer);

}  // namespace tutti::tcp
