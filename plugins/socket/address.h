// IPv4 and IPv6 addresses, the interfaces that hold them, and sockets made for them. Nothing here asks a name server.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <optional>
#include <string>

#include "support.h"
#include "wire.h"

namespace tutti::tcp {

class Address {
 public:
  // Takes a numeric address, with an optional %scope.
  static Address parse(const char* text);
  static Address bound_to(const Descriptor& socket);
  // Nothing once the connection has been reset.
  static std::optional<Address> peer_of(const Descriptor& socket);
  // A scope means something on one host only, so the peer's address takes that of `local`.
  static Address from_offer(const OfferedAddress& offer, const Address& local);
  void write_to(OfferedAddress& offer) const;

  const sockaddr* get() const { return &storage_.any; }
  socklen_t size() const { return is_ipv6() ? sizeof(sockaddr_in6) : sizeof(sockaddr_in); }
  bool is_ipv6() const { return storage_.any.sa_family == AF_INET6; }
  bool is_loopback() const;
  uint16_t port() const;
  Address with_port(uint16_t port) const;
  // "10.0.0.1:5000" or "[fe80::1%eth0]:5000"; the address alone where the port is 0.
  std::string text() const;

 private:
  union {
    sockaddr_in6 v6;
    sockaddr_in v4;
    sockaddr any;
  } storage_{};
};

struct Interface {
  std::string name = "unknown";
  uint64_t megabits_per_second = 0;  // Nominal; 0 where unknown.
  uint8_t prefix_bits = 128;         // Of the address's subnet.
};

Interface interface_of(const Address& address);
// Switched off, without a carrier, or gone. Any socket serves to ask.
bool is_down(const std::string& interface, const Descriptor& socket);

// A non-blocking TCP socket, tuned for traffic with `address`. Accepted sockets inherit the tuning of their listener.
// Empty on failure, with the cause in errno.
Descriptor open_socket(const Address& address);
// The same, and it has begun to connect. Without `local`, the routing table chooses.
Descriptor start_connecting(const std::optional<Address>& local, const Address& remote);
// Has the kernel ask after the peer once a second while the socket is idle, and end it after 4 s without an answer.
void keep_alive(const Descriptor& socket);
// Whether the peer's kernel has all that was written.
bool has_delivered(const Descriptor& socket);

}  // namespace tutti::tcp
