#include "topology/interfaces.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>
#include <optional>

#include "support/error.h"
#include "support/text.h"

namespace tutti {
namespace {

constexpr size_t most_offered = 6;
constexpr int loopback_order = 3;

// Lower is better. Bridges for containers and virtual machines rarely lead to another host.
int default_order(const Interface& interface) {
  if (interface.loopback) return loopback_order;
  for (const char* prefix : {"docker", "br-", "virbr", "veth", "cni", "podman", "lxc", "lxd"}) {
    if (interface.name.starts_with(prefix)) return 2;
  }
  return interface.name.starts_with("ib") ? 0 : 1;
}

// Nothing where the filter leaves the interface out.
std::optional<int> order_of(const Interface& interface, std::string_view filter) {
  if (filter.empty()) return default_order(interface);
  const bool negated = filter.starts_with('^');
  if (negated) filter.remove_prefix(1);
  const bool exact = filter.starts_with('=');
  if (exact) filter.remove_prefix(1);
  const std::vector<std::string> names = split(filter, ',');
  const auto match = std::find_if(names.begin(), names.end(), [&](const std::string& name) {
    return exact ? interface.name == name : interface.name.starts_with(name);
  });
  if (negated != (match == names.end())) return {};
  return negated ? default_order(interface) : static_cast<int>(match - names.begin());
}

}  // namespace

IpAddress IpAddress::from(const sockaddr* address) {
  IpAddress ip;
  ip.family = address->sa_family;
  if (ip.family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(address);
    std::memcpy(ip.bytes.data(), &v4->sin_addr, sizeof v4->sin_addr);
    ip.port = ntohs(v4->sin_port);
  } else if (ip.family == AF_INET6) {
    const auto* v6 = reinterpret_cast<const sockaddr_in6*>(address);
    std::memcpy(ip.bytes.data(), &v6->sin6_addr, sizeof v6->sin6_addr);
    ip.port = ntohs(v6->sin6_port);
  }
  return ip;
}

socklen_t IpAddress::to(sockaddr_storage& address) const {
  if (family == AF_INET) {
    sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
    std::memcpy(&v4.sin_addr, bytes.data(), sizeof v4.sin_addr);
    std::memcpy(&address, &v4, sizeof v4);
    return sizeof v4;
  }
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&v6.sin6_addr, bytes.data(), sizeof v6.sin6_addr);
  std::memcpy(&address, &v6, sizeof v6);
  return sizeof v6;
}

std::string IpAddress::text() const {
  std::array<char, INET6_ADDRSTRLEN> digits{};
  inet_ntop(family, bytes.data(), digits.data(), digits.size());
  return digits.data();
}

bool Interface::reaches_directly(const IpAddress& other) const {
  if (other.family != address.family) return false;
  for (int bit = 0; bit < prefix_bits; ++bit) {
    const auto byte = static_cast<size_t>(bit / 8);
    if (((address.bytes[byte] ^ other.bytes[byte]) & (0x80 >> (bit % 8))) != 0) return false;
  }
  return true;
}

std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail_system("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
    const IpAddress address = IpAddress::from(entry->ifa_addr);
    const bool link_local = address.bytes[0] == 0xfe && (address.bytes[1] & 0xc0) == 0x80;
    if (address.family != AF_INET && (address.family != AF_INET6 || link_local)) continue;
    int prefix_bits = 0;
    for (const uint8_t byte : IpAddress::from(entry->ifa_netmask).bytes) prefix_bits += std::popcount(byte);
    interfaces.push_back({entry->ifa_name, address, prefix_bits, (entry->ifa_flags & IFF_LOOPBACK) != 0});
  }
  return interfaces;
}

std::vector<Interface> choose_interfaces(std::span<const Interface> all, std::string_view filter) {
  std::vector<std::pair<int, const Interface*>> ranked;
  std::vector<std::string> listed;
  for (const Interface& interface : all) {
    listed.push_back(fmt::format("{} ({})", interface.name, interface.address.text()));
    if (const auto order = order_of(interface, filter)) ranked.emplace_back(*order, &interface);
  }
  if (all.empty()) fail(TUTTI_ERROR_NETWORK, "No network interface is up. Try `ip link set lo up`.");
  if (ranked.empty()) {
    fail(TUTTI_ERROR_SETTING, "TUTTI_SOCKET_IFNAME={} matches no interface. This host has {}.", filter, join(listed));
  }
  std::stable_sort(ranked.begin(), ranked.end(), [](const auto& a, const auto& b) {
    return std::pair(a.first, a.second->address.family) < std::pair(b.first, b.second->address.family);
  });

  std::vector<Interface> chosen;
  for (const auto& [order, interface] : ranked) {
    if (chosen.size() == most_offered || (interface->loopback && !chosen.empty() && !chosen[0].loopback)) continue;
    chosen.push_back(*interface);
  }
  return chosen;
}

}  // namespace tutti
