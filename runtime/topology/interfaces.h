// This host's IP addresses, and the choice among them. Addresses come from interfaces, never from the host's name,
// which often resolves to loopback.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

struct IpAddress {
  std::array<uint8_t, 16> bytes{};  // IPv4 uses the first four.
  uint16_t family = 0;
  uint16_t port = 0;

  static IpAddress from(const sockaddr* address);
  socklen_t to(sockaddr_storage& address) const;
  // Without the port.
  std::string text() const;
  bool is_loopback() const { return family == AF_INET ? bytes[0] == 127 : text() == "::1"; }
  bool same_ip(const IpAddress& other) const { return family == other.family && bytes == other.bytes; }
};

struct Interface {
  std::string name;
  IpAddress address;
  int prefix_bits = 0;
  bool loopback = false;

  bool reaches_directly(const IpAddress& other) const;
};

// One entry for each address of an interface that is up. IPv6 link-local addresses are left out.
std::vector<Interface> list_interfaces();

// The few addresses to offer to peers, best first. `filter` has the syntax of TUTTI_SOCKET_IFNAME.
// Throws, listing the interfaces, where none matches.
std::vector<Interface> choose_interfaces(std::span<const Interface> all, std::string_view filter);

}  // namespace tutti
