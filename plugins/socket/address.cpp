#include "address.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/ioctl.h>

#include <bit>
#include <charconv>
#include <cstring>
#include <memory>

namespace tutti::tcp {
namespace {

bool same_ip(const sockaddr* candidate, const Address& address) {
  if (!candidate || candidate->sa_family != address.get()->sa_family) return false;
  if (!address.is_ipv6()) {
    return reinterpret_cast<const sockaddr_in*>(candidate)->sin_addr.s_addr ==
           reinterpret_cast<const sockaddr_in*>(address.get())->sin_addr.s_addr;
  }
  const auto* left = reinterpret_cast<const sockaddr_in6*>(candidate);
  const auto* right = reinterpret_cast<const sockaddr_in6*>(address.get());
  return IN6_ARE_ADDR_EQUAL(&left->sin6_addr, &right->sin6_addr) &&
         (!IN6_IS_ADDR_LINKLOCAL(&left->sin6_addr) || left->sin6_scope_id == right->sin6_scope_id);
}

uint64_t nominal_megabits(const std::string& interface) {
  const Descriptor file(::open(("/sys/class/net/" + interface + "/speed").c_str(), O_RDONLY | O_CLOEXEC));
  char text[32];
  const ssize_t length = file ? ::read(file.get(), text, sizeof text) : 0;
  uint64_t megabits = 0;  // Stays 0 for the "-1" of virtual interfaces.
  if (length > 0) std::from_chars(text, text + length, megabits);
  return megabits;
}

uint8_t bits_in(const sockaddr* netmask) {
  if (!netmask) return 128;
  if (netmask->sa_family == AF_INET)
    return std::popcount(reinterpret_cast<const sockaddr_in*>(netmask)->sin_addr.s_addr);
  uint8_t bits = 0;
  for (const uint8_t byte : reinterpret_cast<const sockaddr_in6*>(netmask)->sin6_addr.s6_addr)
    bits += std::popcount(byte);
  return bits;
}

}  // namespace

Address Address::parse(const char* text) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(text, nullptr, &hints, &found) != 0) {
    throw Failure(std::string("\"") + text + "\" is not a numeric IPv4 or IPv6 address");
  }
  Address address;
  std::memcpy(&address.storage_, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  return address;
}

Address Address::bound_to(const Descriptor& socket) {
  Address address;
  socklen_t size = sizeof address.storage_;
  if (getsockname(socket.get(), &address.storage_.any, &size) != 0) {
    throw Failure("cannot read the address of a socket: " + error_text(errno));
  }
  return address;
}

std::optional<Address> Address::peer_of(const Descriptor& socket) {
  Address address;
  socklen_t size = sizeof address.storage_;
  if (getpeername(socket.get(), &address.storage_.any, &size) != 0) return std::nullopt;
  return address;
}

Address Address::from_offer(const OfferedAddress& offer, const Address& local) {
  Address address;
  if (offer.ip_version == 6) {
    sockaddr_in6& v6 = address.storage_.v6;
    v6.sin6_family = AF_INET6;
    std::memcpy(&v6.sin6_addr, offer.ip.data(), sizeof v6.sin6_addr);
    if (local.is_ipv6() && IN6_IS_ADDR_LINKLOCAL(&v6.sin6_addr)) v6.sin6_scope_id = local.storage_.v6.sin6_scope_id;
  } else {
    address.storage_.v4 = {.sin_family = AF_INET};
    std::memcpy(&address.storage_.v4.sin_addr, offer.ip.data(), sizeof(in_addr));
  }
  return address.with_port(offer.port);
}

void Address::write_to(OfferedAddress& offer) const {
  offer.ip_version = is_ipv6() ? 6 : 4;
  offer.port = port();
  if (is_ipv6()) {
    std::memcpy(offer.ip.data(), &storage_.v6.sin6_addr, sizeof(in6_addr));
  } else {
    std::memcpy(offer.ip.data(), &storage_.v4.sin_addr, sizeof(in_addr));
  }
}

bool Address::is_loopback() const {
  if (is_ipv6()) return IN6_IS_ADDR_LOOPBACK(&storage_.v6.sin6_addr);
  return ntohl(storage_.v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

uint16_t Address::port() const { return ntohs(is_ipv6() ? storage_.v6.sin6_port : storage_.v4.sin_port); }

Address Address::with_port(uint16_t port) const {
  Address address = *this;
  (is_ipv6() ? address.storage_.v6.sin6_port : address.storage_.v4.sin_port) = htons(port);
  return address;
}

std::string Address::text() const {
  char numeric[NI_MAXHOST] = "?";
  getnameinfo(get(), size(), numeric, sizeof numeric, nullptr, 0, NI_NUMERICHOST);
  std::string ip = numeric;
  if (port() == 0) return ip;
  return (is_ipv6() ? "[" + ip + "]:" : ip + ":") + std::to_string(port());
}

Interface interface_of(const Address& address) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  for (const ifaddrs* entry = first; entry; entry = entry->ifa_next) {
    if (!same_ip(entry->ifa_addr, address)) continue;
    const std::string label = entry->ifa_name;
    const std::string name = label.substr(0, label.find(':'));  // An alias such as eth0:1 is no interface.
    return {name, nominal_megabits(name), bits_in(entry->ifa_netmask)};
  }
  return {};
}

bool is_down(const std::string& interface, const Descriptor& socket) {
  if (interface == Interface{}.name) return false;
  ifreq request{};
  interface.copy(request.ifr_name, IFNAMSIZ - 1);
  if (ioctl(socket.get(), SIOCGIFFLAGS, &request) != 0) return errno == ENODEV;
  if ((request.ifr_flags & IFF_RUNNING) != 0) return false;
  // That flag follows the carrier by up to a second, so the driver has the last word.
  ethtool_value carrier{.cmd = ETHTOOL_GLINK};
  request.ifr_data = reinterpret_cast<char*>(&carrier);
  return ioctl(socket.get(), SIOCETHTOOL, &request) != 0 || carrier.data == 0;
}

Descriptor open_socket(const Address& address) {
  Descriptor socket(::socket(address.get()->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) return socket;
  // These options affect speed alone, so a refusal is no error.
  const int on = 1;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (address.is_loopback()) {
    // Loopback has no congestion, and pacing only delays it. Reno is always allowed. It must be chosen before the
    // handshake, because a socket that has started with BBR stays paced.
    setsockopt(socket.get(), IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
  }
  return socket;
}

Descriptor start_connecting(const std::optional<Address>& local, const Address& remote) {
  Descriptor socket = open_socket(remote);
  if (!socket) return socket;
  // Otherwise each bound socket would use up a port of its own.
  const int on = 1;
  if (local) setsockopt(socket.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof on);
  const bool is_bound = !local || bind(socket.get(), local->get(), local->size()) == 0;
  if (is_bound && (connect(socket.get(), remote.get(), remote.size()) == 0 || errno == EINPROGRESS)) return socket;
  const int error = errno;
  socket = {};
  errno = error;
  return socket;
}

void keep_alive(const Descriptor& socket) {
  const int on = 1, seconds = 1, probes = 3;
  setsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof seconds);
  setsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof seconds);
  setsockopt(socket.get(), IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof probes);
  setsockopt(socket.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
}

bool has_delivered(const Descriptor& socket) {
  int waiting_bytes = 0;
  return ioctl(socket.get(), SIOCOUTQ, &waiting_bytes) == 0 && waiting_bytes == 0;
}

}  // namespace tutti::tcp
