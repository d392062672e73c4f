#include "gid.h"

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <algorithm>
#include <bit>
#include <cstring>

namespace tutti::ib {
namespace {

// Tables have holes, and a container cannot read the entries of other network namespaces.
std::optional<Gid> read_gid(ibv_context* context, int port, const ibv_port_attr& attributes, int index) {
  ibv_gid_entry entry{};
  if (ibv_query_gid_ex(context, port, index, &entry, 0) != 0 || entry.gid.global.interface_id == 0) return std::nullopt;
  if (attributes.link_layer != IBV_LINK_LAYER_ETHERNET) return Gid{entry.gid, index, Fabric::infiniband, false};
  if (entry.gid_type != IBV_GID_TYPE_ROCE_V2) return Gid{entry.gid, index, Fabric::roce_v1, false};
  in6_addr address;
  std::memcpy(&address, entry.gid.raw, sizeof address);
  if (!IN6_IS_ADDR_V4MAPPED(&address)) {
    return Gid{entry.gid, index, Fabric::roce_v2_ipv6, !IN6_IS_ADDR_LINKLOCAL(&address)};
  }
  return Gid{entry.gid, index, Fabric::roce_v2_ipv4, entry.gid.raw[12] != 169 || entry.gid.raw[13] != 254};
}

// In the form of a GID, where an IPv4 address or mask follows ten bytes of `lead` and two of ones.
ibv_gid as_gid(const sockaddr& address, uint8_t lead) {
  ibv_gid gid;
  if (address.sa_family == AF_INET6) {
    std::memcpy(gid.raw, &reinterpret_cast<const sockaddr_in6&>(address).sin6_addr, sizeof gid.raw);
  } else {
    std::memset(gid.raw, lead, 10);
    std::memset(gid.raw + 10, 0xFF, 2);
    std::memcpy(gid.raw + 12, &reinterpret_cast<const sockaddr_in&>(address).sin_addr, 4);
  }
  return gid;
}

}  // namespace

uint8_t Gid::subnet_bits() const {
  if (fabric == Fabric::infiniband) return 64;
  if (!is_routable) return 0;
  ifaddrs* first = nullptr;
  int bits = 128;
  if (getifaddrs(&first) != 0) return bits;
  for (const ifaddrs* entry = first; entry; entry = entry->ifa_next) {
    const sockaddr* address = entry->ifa_addr;
    if (!address || !entry->ifa_netmask || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) continue;
    if (std::memcmp(as_gid(*address, 0).raw, value.raw, sizeof value.raw) != 0) continue;
    bits = 0;
    for (const uint8_t byte : as_gid(*entry->ifa_netmask, 0xFF).raw) bits += std::popcount(byte);
  }
  freeifaddrs(first);
  return bits;
}

const char* name_of(Fabric fabric) {
  constexpr const char* names[] = {"InfiniBand", "RoCE v1", "RoCE v2 on IPv6", "RoCE v2 on IPv4"};
  return fabric <= Fabric::roce_v2_ipv4 ? names[static_cast<size_t>(fabric)] : "an unknown fabric";
}

std::string Gid::text() const {
  char address[INET6_ADDRSTRLEN] = "";
  inet_ntop(AF_INET6, value.raw, address, sizeof address);
  return std::string(name_of(fabric)) + ", GID " + std::to_string(index) + " (" + address + ")";
}

Gid choose_gid(ibv_context* context, int port, const ibv_port_attr& attributes, std::optional<int> wanted_index) {
  if (wanted_index) {
    if (const std::optional<Gid> gid = read_gid(context, port, attributes, *wanted_index)) return *gid;
    // NCCL applies its index to Ethernet alone, so sites set it on hosts with InfiniBand too.
    if (attributes.link_layer == IBV_LINK_LAYER_ETHERNET) {
      throw Failure("GID " + std::to_string(*wanted_index) + " is empty or unreadable; unset TUTTI_IB_GID_INDEX");
    }
  }
  const auto merit = [](const Gid& gid) { return std::pair(gid.is_routable, gid.fabric); };
  std::optional<Gid> best;
  // An address holds its source index in one byte.
  for (int index = 0; index < std::min(attributes.gid_tbl_len, 256); ++index) {
    const std::optional<Gid> gid = read_gid(context, port, attributes, index);
    if (!gid) continue;
    if (gid->fabric == Fabric::infiniband) return *gid;
    if (!best || merit(*gid) > merit(*best)) best = gid;
  }
  if (!best) throw Failure("no GID is readable; give its network interface an address in this namespace");
  return *best;
}

}  // namespace tutti::ib
