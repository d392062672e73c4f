#include "peers/endpoints.h"

#include <netdb.h>

#include <algorithm>
#include <memory>

#include "support/text.h"

namespace tutti {
namespace {

bool is_wildcard(const IpAddress& address) { return address.bytes == IpAddress().bytes; }

// 0 where the text is no port.
int to_port(std::string_view digits) { return parse_number<uint16_t>(digits).value_or(0); }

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
    Descriptor socket = listen_on_first_free(address, ports);
    const int problem = socket ? 0 : errno;
    const bool others_may_do = !post.sockets.empty() || &address != &addresses.back();
    if ((problem == EADDRNOTAVAIL || problem == EAFNOSUPPORT) && others_may_do) continue;
    if (problem != 0) fail_to_listen(server, address, ports, problem);
    advertise(local_address_of(socket), interface_filter, texts);
    post.is_loopback = post.is_loopback && address.is_loopback();
    post.sockets.push_back(std::move(socket));
    if (!host.empty()) break;
  }
  post.address = join(texts, ",");
  return post;
}

void listen_on_interfaces(Listeners& listeners, const std::vector<Interface>& interfaces, std::string_view port_range) {
  for (Interface interface : interfaces) {
    Descriptor socket = listen_on_first_free(interface.address, parse_ports(port_range));
    const int problem = socket ? 0 : errno;
    // An IPv6 address cannot be used while the kernel checks it for duplicates.
    const bool others_may_do = !listeners.interfaces.empty() || !interface.address.same_ip(interfaces.back().address);
    if (problem == EADDRNOTAVAIL && others_may_do) continue;
    if (problem != 0) {
      const bool range_is_full = problem == EADDRINUSE && !port_range.empty();
      fail(TUTTI_ERROR_NETWORK, "Cannot listen on {} ({}): {}.", interface.name, interface.address.text(),
           range_is_full ? fmt::format("every port of TUTTI_PORT_RANGE={} is taken; widen it", port_range)
                         : describe_errno(problem));
    }
    interface.address = local_address_of(socket);
    listeners.interfaces.push_back(std::move(interface));
    listeners.sockets.push_back(std::move(socket));
  }
}

}  // namespace tutti
