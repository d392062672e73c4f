// The table of net.h, and the one place where failures become statuses.
#include <algorithm>
#include <cstring>

#include "../common/table.h"
#include "channel.h"

struct tutti_net_endpoint : tutti::ib::Endpoint {
  using Endpoint::Endpoint;
};

struct tutti_net_connection {
  const tutti_net_host_t& host;
  std::string peer_name;
  tutti::ib::Channel channel;
};

struct tutti_net_memory : tutti::ib::Memory {
  using Memory::Memory;
};

namespace tutti::ib {
namespace {

using plugin::guarded;
using Status = tutti_net_status_t;
using Connection = tutti_net_connection_t;

struct Entry {
  using Channel = ib::Channel;
  using Request = ib::Request;

  template <typename Body>
  static Status enter(Connection* connection, const Body& body) noexcept {
    return guarded(connection->peer_name.c_str(), [&] {
      if (!connection->channel.path().is_joined()) {
        throw Failure("it is not ready. Repeat connect or accept until it gives OK");
      }
      return body(connection->channel);
    });
  }
};

int device_count(tutti_net_endpoint_t* endpoint) { return static_cast<int>(endpoint->ports.size()); }

Status properties(tutti_net_endpoint_t* endpoint, int device, tutti_net_properties_t* out) {
  return guarded([&] { *out = port_at(endpoint->ports, device).properties(); });
}

template <bool IsForGpu>
Status listen(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route, Connection** out, void* handle,
              size_t* handle_bytes) {
  const char* peer_name = route->peer_name ? route->peer_name : "the peer";
  return guarded(peer_name, [&] {
    *out = new Connection{endpoint->host, peer_name, {*endpoint, *route, IsForGpu}};
    *handle_bytes = sizeof(Handle);
    std::memcpy(handle, &(*out)->channel.path().handle(), sizeof(Handle));
  });
}

Status join(Connection* connection, const void* peer_handle, size_t handle_bytes) {
  return guarded(connection->peer_name.c_str(), [&] {
    Path& path = connection->channel.path();
    if (!path.join(peer_handle, handle_bytes)) return false;
    plugin::note(connection->host, "Path to " + connection->peer_name + ": " + path.describe() + ".");
    return true;
  });
}

Status disconnect(Connection* connection, int drain) {
  if (!connection->channel.path().stop_joining()) return TUTTI_NET_AGAIN;
  Status status = TUTTI_NET_OK;
  if (drain && connection->channel.path().is_joined()) {
    status = Entry::enter(connection, [](Channel& channel) { return channel.drain(); });
  }
  if (status != TUTTI_NET_AGAIN) delete connection;
  return status;
}

Status review(Connection* connection) {
  return Entry::enter(connection, [](Channel& channel) { return channel.review(); });
}

int traffic(Connection* connection, tutti_net_traffic_t* out, int capacity) {
  return connection->channel.traffic(out, capacity);
}

// The listed ports, and those that a connection may take in their place. Without a list, those that take this kind,
// and failing that, all.
std::vector<const Port*> ports_for_gpu(const Endpoint& endpoint, std::span<const int> devices, uint32_t kind) {
  std::vector<const Port*> chosen;
  for (const int device : devices) chosen.push_back(&port_at(endpoint.ports, device));
  if (!chosen.empty() && endpoint.settings.crossing != Crossing::never) return chosen;
  for (const auto& port : endpoint.ports) {
    if (std::find(chosen.begin(), chosen.end(), port.get()) != chosen.end()) continue;
    port->read_events();
    const bool takes_kind = (port->properties().memory_kinds & kind) != 0;
    if (devices.empty() ? takes_kind : port->can_stand_in_for(*chosen.front())) chosen.push_back(port.get());
  }
  if (!chosen.empty()) return chosen;
  for (const auto& port : endpoint.ports) chosen.push_back(port.get());
  return chosen;
}

Status register_for_gpu(tutti_net_endpoint_t* endpoint, const int* devices, int count, void* data, size_t bytes,
                        uint32_t kind, int dmabuf_fd, uint64_t dmabuf_offset, tutti_net_memory_t** out) {
  return guarded([&] {
    const std::vector<const Port*> ports = ports_for_gpu(*endpoint, {devices, static_cast<size_t>(count)}, kind);
    *out = new tutti_net_memory(ports, data, bytes, kind, dmabuf_fd, dmabuf_offset);
  });
}

Status register_memory(tutti_net_endpoint_t* endpoint, void* data, size_t bytes, uint32_t kind, int dmabuf_fd,
                       uint64_t dmabuf_offset, tutti_net_memory_t** out) {
  if (kind != TUTTI_NET_MEMORY_HOST) {
    return register_for_gpu(endpoint, nullptr, 0, data, bytes, kind, dmabuf_fd, dmabuf_offset, out);
  }
  return guarded([&] { *out = new tutti_net_memory(endpoint->host, endpoint->ports, data, bytes); });
}

void deregister_memory(tutti_net_endpoint_t*, tutti_net_memory_t* memory) { delete memory; }

constexpr tutti_net_v1_t table = plugin::with_messages<Entry>({
    .name = "ib",
    .open = plugin::open_endpoint,
    .close = plugin::close_endpoint,
    .device_count = device_count,
    .properties = properties,
    .listen = listen<false>,
    .connect = join,
    .accept = join,
    .disconnect = disconnect,
    .register_memory = register_memory,
    .deregister_memory = deregister_memory,
    .listen_for_gpu = listen<true>,
    .register_for_gpu = register_for_gpu,
    .review = review,
    .traffic = traffic,
});

}  // namespace
}  // namespace tutti::ib

const tutti_net_v1_t tutti_net_v1 = tutti::ib::table;
