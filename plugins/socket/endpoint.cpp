#include "endpoint.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <string_view>

namespace tutti::tcp {
namespace {

// One stream is served by one receive queue of the adapter, and so by one core, which carries about this much.
constexpr uint64_t megabits_per_stream = 25'000;
constexpr uint64_t max_automatic_streams = 4;

std::optional<uint32_t> parse_number(std::string_view text, uint32_t most) {
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size() || value > most) return std::nullopt;
  return value;
}

PortRange parse_ports(const std::string& text) {
  const size_t dash = text.find('-');
  const uint32_t first = parse_number(text.substr(0, dash), 65535).value_or(0);
  const uint32_t last = dash == text.npos ? first : parse_number(text.substr(dash + 1), 65535).value_or(0);
  if (first == 0 || last < first) {
    throw Failure("TUTTI_PORT_RANGE=" + text + " is not a range of ports. Give first-last, such as 50000-50100");
  }
  return {static_cast<uint16_t>(first), static_cast<uint16_t>(last)};
}

uint32_t parse_streams(const std::string& text) {
  if (const auto streams = parse_number(text, max_streams)) return *streams;
  throw Failure("TUTTI_SOCKET_STREAMS=" + text + " is not a number from 1 to " + std::to_string(max_streams) +
                ". Unset it to let the interface's speed decide");
}

}  // namespace

Endpoint::Endpoint(const tutti_net_host_t& host) : host_(host) {
  if (const char* text = host.setting(host.user, "TUTTI_PORT_RANGE")) ports_ = parse_ports(text);
  if (const char* text = host.setting(host.user, "TUTTI_SOCKET_STREAMS")) streams_ = parse_streams(text);
}

Endpoint::Local& Endpoint::local(const char* ip) {
  if (!ip) throw Failure("the route has no local address");
  if (const auto known = locals_.find(ip); known != locals_.end()) return known->second;
  const Address address = Address::parse(ip);
  Local& local = locals_[ip];
  local.address = address;
  local.interface = interface_of(address);
  return local;
}

std::vector<Endpoint::Local*> Endpoint::locals_beside(Local& known) const {
  std::vector<Local*> locals;
  if (!known.address.is_loopback()) locals = offered_;
  locals.resize(std::min<size_t>(locals.size(), max_addresses - 1));
  if (std::ranges::find(locals, &known) == locals.end()) locals.push_back(&known);
  return locals;
}

Rail& Endpoint::rail(const std::optional<Address>& local, const Address& remote) {
  const std::optional<Address> from = local ? std::optional(local->with_port(0)) : std::nullopt;
  const Address to = remote.with_port(0);
  return rails_.try_emplace((from ? from->text() : "") + " " + to.text(), from, to).first->second;
}

Listener& Endpoint::listener(Local& local) {
  if (!local.listener) {
    local.listener.emplace(local.address, ports_);
    plugin::note(host_, "listening on " + local.listener->address().text() + " (" + local.interface.name + ")");
  }
  return *local.listener;
}

const Interface& Endpoint::interface_under(const Descriptor& socket) {
  return local(Address::bound_to(socket).with_port(0).text().c_str()).interface;
}

void Endpoint::check_interfaces(const Bundle& bundle) {
  if (offered_.size() < 2) return;
  std::set<std::string> in_use;
  for (const Descriptor& socket : bundle.sockets) in_use.insert(interface_under(socket).name);
  for (const std::string& name : in_use) was_warned_of_.try_emplace(name, false);
  for (auto& [name, was_warned_of] : was_warned_of_) {
    if (was_warned_of || in_use.contains(name) || !is_down(name, bundle.sockets.front())) continue;
    was_warned_of = true;
    plugin::note(host_,
                 "Interface " + name + " of this host is down. Its traffic takes the other links until it works again.",
                 TUTTI_NET_LOG_WARN);
  }
}

uint32_t Endpoint::streams(const Local& local) const {
  if (streams_ != 0) return streams_;
  const uint64_t needed = local.interface.megabits_per_second / megabits_per_stream;
  return static_cast<uint32_t>(std::clamp<uint64_t>(needed, 1, max_automatic_streams));
}

}  // namespace tutti::tcp
