#include "peers/endpoints.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <charconv>
#include <memory>

#include "peers/sockets.h"
#include "support/text.h"

namespace tutti {
namespace {

void set_socket_option(const Descriptor& socket, int level, int option, int value) {
  setsockopt(socket.get(), level, option, &value, sizeof value);
}

bool is_wildcard(const IpAddress& address) { return address.bytes == IpAddress().bytes; }

bool is_loopback(const IpAddress& address) {
  return address.family == AF_INET ? address.bytes[0] == 127 : address.text() == "::1";
}

// 0 where the text is no port.
int to_port(std::string_view digits) {
  int port = 0;
  const auto [end, problem] = std::from_chars(digits.data(), digits.data() + digits.size(), port);
  return problem == std::errc{} && end == digits.data() + digits.size() && port > 0 && port <= UINT16_MAX ? port : 0;
}

// Returns 0 or an errno value.
int listen_on_first_free(IpAddress address, Ports ports, Descriptor& socket) {
  int problem = EADDRINUSE;
  for (int port = ports.first; port <= ports.last && (problem == EADDRINUSE || problem == EACCES); ++port) {
    socket = open_descriptor([&] { return ::socket(address.family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
    if (!socket) return errno;
    hide_from_children(socket.get());
    set_socket_option(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address.family == AF_INET6) set_socket_option(socket, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    address.port = static_cast<uint16_t>(port);
    sockaddr_storage storage{};
    const socklen_t length = address.to(storage);
    if (bind(socket.get(), reinterpret_cast<const sockaddr*>(&storage), length) == 0 &&
        listen(socket.get(), SOMAXCONN) == 0) {
      return 0;
    }
    problem = errno;
  }
  return problem;
}

[[noreturn]] void fail_to_listen(const char* server, const IpAddress& address, Ports ports, int problem) {
  const std::string where = ports.first == ports.last ? fmt::format("port {}", ports.first)
                                                      : fmt::format("any of ports {}-{}", ports.first, ports.last);
  const char* remedy = problem == EADDRINUSE      ? " Choose other ports, or end the program that holds them."
                       : problem == EADDRNOTAVAIL ? " Name an address of this host."
                                                  : "";
  fail(TUTTI_ERROR_NETWORK, "The {} cannot listen on {} of {}: {}.{}", server, where, address.text(),
       describe_errno(problem), remedy);
}

std::vector<IpAddress> addresses_of_interfaces(std::string_view filter) {
  std::vector<IpAddress> addresses;
  for (const Interface& interface : choose_interfaces(list_interfaces(), filter))
    addresses.push_back(interface.address);
  return addresses;
}

std::vector<IpAddress> addresses_to_try(const char* server, const std::string& host, std::string_view filter) {
  if (host.empty()) return addresses_of_interfaces(filter);
  // IPv6's wildcard takes IPv4 too.
  if (host == "*") return {{.family = AF_INET6}, {.family = AF_INET}};
  try {
    const bool has_brackets = host.starts_with('[') && host.ends_with(']');
    return resolve({has_brackets ? host.substr(1, host.size() - 2) : host});
  } catch (const Error& error) {
    fail(error.code(), "The {} cannot listen on \"{}\": {}. Name an address of this host.", server, host, error.what());
  }
}

// A wildcard is of no use to clients.
void advertise(const IpAddress& bound, std::string_view filter, std::vector<std::string>& texts) {
  std::vector<IpAddress> addresses = is_wildcard(bound) ? addresses_of_interfaces(filter) : std::vector{bound};
  if (bound.family == AF_INET) std::erase_if(addresses, [](const IpAddress& ip) { return ip.family != AF_INET; });
  for (const IpAddress& address : addresses) texts.push_back(Endpoint{address.text(), bound.port}.text());
  if (addresses.empty()) texts.push_back(Endpoint{"127.0.0.1", bound.port}.text());
}

}  // namespace

std::string Endpoint::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

std::vector<Endpoint> parse_endpoints(std::string_view text) {
  std::vector<Endpoint> endpoints;
  for (const std::string& part : split(text, ',')) {
    const size_t colon = part.rfind(':');
    std::string host = part.substr(0, colon);
    const bool has_brackets = host.starts_with('[') && host.ends_with(']');
    if (has_brackets) host = host.substr(1, host.size() - 2);
    const int port = colon == std::string::npos ? 0 : to_port(std::string_view(part).substr(colon + 1));
    if (port == 0 || host.empty() || host.find_first_of(has_brackets ? "[]/ " : "[]/ :") != std::string::npos)
      return {};
    endpoints.push_back({host, port});
  }
  return endpoints;
}

std::vector<IpAddress> resolve(const Endpoint& endpoint) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int problem = getaddrinfo(endpoint.host.c_str(), nullptr, &hints, &first);
  if (problem != 0) throw Error(TUTTI_ERROR_NETWORK, gai_strerror(problem));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<IpAddress> addresses;
  for (const addrinfo* entry = first; entry != nullptr; entry = entry->ai_next) {
    IpAddress address = IpAddress::from(entry->ai_addr);
    address.port = static_cast<uint16_t>(endpoint.port);
    addresses.insert(address.family == AF_INET ? addresses.begin() : addresses.end(), address);
  }
  return addresses;
}

Ports parse_ports(std::string_view range) {
  const std::vector<std::string> ends = split(range, '-');
  return ends.empty() ? Ports{} : Ports{to_port(ends.front()), to_port(ends.back())};
}

Post open_post(const char* server, const std::string& host, Ports ports, std::string_view interface_filter) {
  Post post;
  std::vector<std::string> texts;
  const std::vector<IpAddress> addresses = addresses_to_try(server, host, interface_filter);
  for (const IpAddress& address : addresses) {
    Descriptor socket;
    const int problem = listen_on_first_free(address, ports, socket);
    const bool others_may_do = !post.sockets.empty() || &address != &addresses.back();
    if ((problem == EADDRNOTAVAIL || problem == EAFNOSUPPORT) && others_may_do) continue;
    if (problem != 0) fail_to_listen(server, address, ports, problem);
    advertise(local_address_of(socket), interface_filter, texts);
    post.is_loopback = post.is_loopback && is_loopback(address);
    post.sockets.push_back(std::move(socket));
    if (!host.empty()) break;
  }
  post.address = join(texts, ",");
  return post;
}

void keep_alive(const Descriptor& socket) {
  set_socket_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_socket_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set_socket_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set_socket_option(socket, IPPROTO_TCP, TCP_KEEPCNT, 6);
}

}  // namespace tutti
