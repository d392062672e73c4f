// The table of net.h, and the one place where failures become statuses.
#include <poll.h>

#include <cstring>

#include "channel.h"

struct tutti_net_endpoint {
  explicit tutti_net_endpoint(const tutti_net_host_t& given)
      : host(given), settings(host), ports(open_ports(host, settings)) {}

  tutti_net_host_t host;
  tutti::ib::Settings settings;
  tutti::ib::Ports ports;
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
using Endpoint = tutti_net_endpoint_t;
using Connection = tutti_net_connection_t;

template <typename Body>
Status on_channel(Connection* connection, const Body& body) noexcept {
  return guarded(connection->peer_name.c_str(), [&] {
    if (!connection->channel.path().is_joined()) {
      throw Failure("it is not ready. Repeat connect or accept until it gives OK");
    }
    return body(connection->channel);
  });
}

// For the calls that may give a request.
template <typename Body>
Status start_request(Connection* connection, tutti_net_request_t** out, const Body& body) noexcept {
  Request* request = nullptr;
  const Status status = on_channel(connection, [&](Channel& channel) { return body(channel, request); });
  *out = status == TUTTI_NET_OK ? reinterpret_cast<tutti_net_request_t*>(request) : nullptr;
  return status;
}

Status open(const tutti_net_host_t* host, Endpoint** out) {
  return guarded([&] {
    *out = new Endpoint(*host);
    return true;
  });
}

void close(Endpoint* endpoint) { delete endpoint; }

int device_count(Endpoint* endpoint) { return static_cast<int>(endpoint->ports.size()); }

Status properties(Endpoint* endpoint, int device, tutti_net_properties_t* out) {
  return guarded([&] {
    if (device < 0 || device >= device_count(endpoint)) throw Failure("there is no device " + std::to_string(device));
    *out = endpoint->ports[device]->properties();
    // A registration covers every port.
    for (const auto& port : endpoint->ports) out->memory_kinds &= port->properties().memory_kinds;
    return true;
  });
}

Status listen(Endpoint* endpoint, const tutti_net_route_t* route, Connection** out, void* handle,
              size_t* handle_bytes) {
  const char* peer_name = route->peer_name ? route->peer_name : "the peer";
  return guarded(peer_name, [&] {
    *out = new Connection{endpoint->host, peer_name, {endpoint->ports, endpoint->settings, *route}};
    *handle_bytes = sizeof(Handle);
    std::memcpy(handle, &(*out)->channel.path().handle(), sizeof(Handle));
    return true;
  });
}

Status join(Connection* connection, const void* peer_handle, size_t handle_bytes) {
  return guarded(connection->peer_name.c_str(), [&] {
    Path& path = connection->channel.path();
    if (!path.join(peer_handle, handle_bytes)) return false;
    const std::string message = "Path to " + connection->peer_name + ": " + path.describe() + ".";
    connection->host.log(connection->host.user, TUTTI_NET_LOG_INFO, message.c_str());
    return true;
  });
}

Status disconnect(Connection* connection, int drain) {
  Status status = TUTTI_NET_OK;
  if (drain && connection->channel.path().is_joined()) {
    status = on_channel(connection, [](Channel& channel) { return channel.drain(); });
  }
  if (status != TUTTI_NET_AGAIN) delete connection;
  return status;
}

Status register_memory(Endpoint* endpoint, void* data, size_t bytes, uint32_t kind, int dmabuf_fd,
                       uint64_t dmabuf_offset, tutti_net_memory_t** out) {
  return guarded([&] {
    *out = new tutti_net_memory(endpoint->ports, data, bytes, kind, dmabuf_fd, dmabuf_offset);
    return true;
  });
}

void deregister_memory(Endpoint*, tutti_net_memory_t* memory) { delete memory; }

Status isend(Connection* connection, const void* header, const void* data, size_t bytes, tutti_net_memory_t* memory,
             tutti_net_request_t** out) {
  return start_request(connection, out, [&](Channel& channel, Request*& request) {
    return channel.send(header, data, bytes, memory, request);
  });
}

Status probe(Connection* connection, tutti_net_message_t* out) {
  return on_channel(connection, [&](Channel& channel) { return channel.probe(*out); });
}

Status irecv(Connection* connection, void* data, tutti_net_memory_t* memory, tutti_net_request_t** out) {
  return start_request(connection, out,
                       [&](Channel& channel, Request*& request) { return channel.receive(data, memory, request); });
}

Status release(Connection* connection) {
  return on_channel(connection, [](Channel& channel) {
    channel.release();
    return true;
  });
}

Status test(Connection* connection, tutti_net_request_t* request) {
  return on_channel(connection, [&](Channel& channel) { return channel.test(*reinterpret_cast<Request*>(request)); });
}

Status flush(Connection* connection, void* data, size_t bytes, tutti_net_memory_t* memory, tutti_net_request_t** out) {
  return start_request(connection, out, [&](Channel& channel, Request*& request) {
    return channel.flush(data, bytes, memory, request);
  });
}

Status arm(Connection* connection, int* fd, short* events) {
  *events = POLLIN;
  return on_channel(connection, [&](Channel& channel) { return channel.arm(*fd); });
}

}  // namespace
}  // namespace tutti::ib

const tutti_net_v1_t tutti_net_v1 = {.abi_version = TUTTI_NET_ABI_VERSION,
                                     .struct_size = sizeof(tutti_net_v1_t),
                                     .name = "ib",
                                     .last_error = tutti::plugin::last_error,
                                     .open = tutti::ib::open,
                                     .close = tutti::ib::close,
                                     .device_count = tutti::ib::device_count,
                                     .properties = tutti::ib::properties,
                                     .listen = tutti::ib::listen,
                                     .connect = tutti::ib::join,
                                     .accept = tutti::ib::join,
                                     .disconnect = tutti::ib::disconnect,
                                     .register_memory = tutti::ib::register_memory,
                                     .deregister_memory = tutti::ib::deregister_memory,
                                     .isend = tutti::ib::isend,
                                     .probe = tutti::ib::probe,
                                     .irecv = tutti::ib::irecv,
                                     .release = tutti::ib::release,
                                     .test = tutti::ib::test,
                                     .flush = tutti::ib::flush,
                                     .arm = tutti::ib::arm};
