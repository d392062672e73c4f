// Where a rank, a tracker or a reducer is: lists of host:port, the addresses behind a name, and the sockets that it
// listens on.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "peers/sockets.h"
#include "support/user_key.h"

namespace tutti {

struct Endpoint {
  std::string host;  // A name or an address, without brackets.
  int port = 0;

  std::string text() const;
};

// Empty where the text is not a list of host:port.
std::vector<Endpoint> parse_endpoints(std::string_view text);

// IPv4 first. It waits for the name service, and throws its phrase where there is no address.
std::vector<IpAddress> resolve(const Endpoint& endpoint);

// From the canonical value of TUTTI_PORT_RANGE.
Ports parse_ports(std::string_view range);

struct Post {
  std::vector<Descriptor> sockets;
  std::string address;  // As a list of host:port.
  bool is_loopback = true;
};

// Listens on the first free one of the ports. An empty host stands for the interfaces that the filter picks, and "*"
// for every address. Errors name `server`, such as "tracker".
Post open_post(const char* server, const std::string& host, Ports ports, std::string_view interface_filter);
// Nobody gets into a server beyond loopback without a secret. Where none is given, the user's key is it. Empty where
// every process of this host may come.
inline std::string secret_to_demand(const std::string& given, const Post& post) {
  return given.empty() && !post.is_loopback ? user_key() : given;
}

// A rank's listening sockets.
struct Listeners {
  std::vector<Descriptor> sockets;    // Its Unix socket, and one for each interface.
  std::vector<Interface> interfaces;  // With their ports.
};

// Adds those of the interfaces that work. `port_range` is as for parse_ports.
void listen_on_interfaces(Listeners& listeners, const std::vector<Interface>& interfaces, std::string_view port_range);

}  // namespace tutti
