// The table of net.h, and the one place where failures become statuses.
#include <cstring>
#include <memory>

#include "channel.h"
#include "handshake.h"

struct tutti_net_endpoint : tutti::tcp::Endpoint {
  using Endpoint::Endpoint;
};

// The handshake gives way to the channel.
struct tutti_net_connection {
  tutti::tcp::Endpoint& endpoint;
  std::optional<tutti::tcp::Handshake> handshake;
  std::optional<tutti::tcp::Channel> channel;
};

namespace tutti::tcp {
namespace {

using plugin::guarded;
using Status = tutti_net_status_t;
using Connection = tutti_net_connection_t;

constexpr size_t best_slice_bytes = 512 << 10;

Channel& channel_of(Connection* connection) {
  if (connection->channel) return *connection->channel;
  throw Failure("the connection to " + connection->handshake->describe() +
                " is not ready. Repeat connect or accept until it gives OK");
}

Status open(const tutti_net_host_t* host, tutti_net_endpoint_t** out) {
  return guarded([&] {
    *out = new tutti_net_endpoint(*host);
    return true;
  });
}

void close(tutti_net_endpoint_t* endpoint) { delete endpoint; }

int device_count(tutti_net_endpoint_t*) { return 1; }

// The route chooses the interface for each peer, so the one device has no speed or place of its own.
Status properties(tutti_net_endpoint_t*, int device, tutti_net_properties_t* out) {
  return guarded([&] {
    if (device != 0) throw Failure("the socket plugin has device 0 only, not " + std::to_string(device));
    *out = {.name = "tcp",
            .memory_kinds = TUTTI_NET_MEMORY_HOST,
            .max_requests = most_requests,
            .max_message_bytes = most_message_bytes,
            .slice_bytes = best_slice_bytes};
    return true;
  });
}

Status listen(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route, Connection** out, void* handle,
              size_t* handle_bytes) {
  return guarded([&] {
    std::unique_ptr<Connection> connection(new Connection{*endpoint});
    std::memcpy(handle, &connection->handshake.emplace(*endpoint, *route).handle(), sizeof(Handle));
    *handle_bytes = sizeof(Handle);
    *out = connection.release();
    return true;
  });
}

bool establish(Connection& connection, std::vector<Descriptor> sockets) {
  if (sockets.empty()) return false;
  const std::string peer = connection.handshake->describe();
  connection.endpoint.log(TUTTI_NET_LOG_DEBUG, "connected to " + peer + ", streams: " + std::to_string(sockets.size()));
  connection.channel.emplace(std::move(sockets), peer);
  connection.handshake.reset();
  return true;
}

Status connect(Connection* connection, const void* peer_handle, size_t handle_bytes) {
  return guarded([&] {
    return connection->channel || establish(*connection, connection->handshake->connect(peer_handle, handle_bytes));
  });
}

Status accept(Connection* connection, const void* peer_handle, size_t handle_bytes) {
  return guarded([&] {
    return connection->channel || establish(*connection, connection->handshake->accept(peer_handle, handle_bytes));
  });
}

Status disconnect(Connection* connection, int drain) {
  if (drain && connection->channel && !connection->channel->drain()) return TUTTI_NET_AGAIN;
  delete connection;
  return TUTTI_NET_OK;
}

Status isend(Connection* connection, const void* header, const void* data, size_t bytes, tutti_net_memory_t*,
             tutti_net_request_t** out) {
  Request* request = nullptr;
  const Status status = guarded([&] {
    return channel_of(connection).send(header, {static_cast<const std::byte*>(data), bytes}, request);
  });
  *out = reinterpret_cast<tutti_net_request_t*>(request);
  return status;
}

Status probe(Connection* connection, tutti_net_message_t* out) {
  return guarded([&] { return channel_of(connection).probe(*out); });
}

Status irecv(Connection* connection, void* data, tutti_net_memory_t*, tutti_net_request_t** out) {
  Request* request = nullptr;
  const Status status = guarded([&] { return channel_of(connection).receive(static_cast<std::byte*>(data), request); });
  *out = reinterpret_cast<tutti_net_request_t*>(request);
  return status;
}

Status release(Connection* connection) {
  return guarded([&] {
    channel_of(connection).release();
    return true;
  });
}

Status test(Connection* connection, tutti_net_request_t* request) {
  return guarded([&] { return channel_of(connection).test(*reinterpret_cast<Request*>(request)); });
}

Status arm(Connection* connection, int* fd, short* events) {
  return guarded([&] { return channel_of(connection).arm(*fd, *events); });
}

}  // namespace
}  // namespace tutti::tcp

const tutti_net_v1_t tutti_net_v1 = {
    .abi_version = TUTTI_NET_ABI_VERSION,
    .struct_size = sizeof(tutti_net_v1_t),
    .name = "socket",
    .last_error = tutti::plugin::last_error,
    .open = tutti::tcp::open,
    .close = tutti::tcp::close,
    .device_count = tutti::tcp::device_count,
    .properties = tutti::tcp::properties,
    .listen = tutti::tcp::listen,
    .connect = tutti::tcp::connect,
    .accept = tutti::tcp::accept,
    .disconnect = tutti::tcp::disconnect,
    .isend = tutti::tcp::isend,
    .probe = tutti::tcp::probe,
    .irecv = tutti::tcp::irecv,
    .release = tutti::tcp::release,
    .test = tutti::tcp::test,
    .arm = tutti::tcp::arm,
};
