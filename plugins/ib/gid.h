// Chooses the entry of a port's GID table by which peers address it.
//
// Unreadable entries are skipped. A port without a routable GID is passed over if another has one. An InfiniBand port
// that lacks the entry in TUTTI_IB_GID_INDEX takes its first.
#pragma once

#include <optional>

#include "support.h"

namespace tutti::ib {

// Only ports of one fabric can talk to each other.
enum class Fabric : uint8_t { infiniband, roce_v1, roce_v2_ipv6, roce_v2_ipv4 };
const char* name_of(Fabric fabric);

struct Gid {
  ibv_gid value;
  int index;
  Fabric fabric;
  bool is_routable;  // RoCE v2, and not link-local.

  std::string text() const;
  // How many leading bits it shares with all of its subnet. 0 where that cannot be told.
  uint8_t subnet_bits() const;
};

// The wanted entry, else the best: routable before link-local, v2 before v1, IPv4 before IPv6. Throws if there is none,
// or if an Ethernet port lacks the wanted one.
Gid choose_gid(ibv_context* context, int port, const ibv_port_attr& attributes, std::optional<int> wanted_index);

}  // namespace tutti::ib
