// The table of net.h, and the one place where failures become statuses.
#include <cstring>
#include <memory>

#include "../common/table.h"
#include "channel.h"
#include "handshake.h"
#include "rail_watch.h"

struct tutti_net_endpoint : tutti::tcp::Endpoint {
  using Endpoint::Endpoint;
};

// The handshake gives way to the channel and its watch.
struct tutti_net_connection {
  tutti::tcp::Endpoint& endpoint;
  std::optional<tutti::tcp::Handshake> handshake;
  std::optional<tutti::tcp::Channel> channel;
  std::optional<tutti::tcp::RailWatch> watch;
  std::vector<const char*> interface_of_stream;
};

namespace tutti::tcp {
namespace {

using plugin::guarded;
using Status = tutti_net_status_t;
using Connection = tutti_net_connection_t;

constexpr size_t best_slice_bytes = 512 << 10;

struct Entry {
  using Channel = tcp::Channel;
  using Request = tcp::Request;

  template <typename Body>
  static Status enter(Connection* connection, const Body& body) noexcept {
    return guarded([&] {
      if (connection->channel) return body(*connection->channel);
      throw Failure("the connection to " + connection->handshake->describe() +
                    " is not ready. Repeat connect or accept until it gives OK");
    });
  }
};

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
  });
}

Status listen(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route, Connection** out, void* handle,
              size_t* handle_bytes) {
  return guarded([&] {
    // NOLINTNEXTLINE(modernize-make-unique): before version 16, clang needs braces for an aggregate
    std::unique_ptr<Connection> connection(new Connection{*endpoint});
    std::memcpy(handle, &connection->handshake.emplace(*endpoint, *route).handle(), sizeof(Handle));
    *handle_bytes = sizeof(Handle);
    *out = connection.release();
  });
}

template <auto step>
Status join(Connection* connection, const void* peer_handle, size_t handle_bytes) {
  return guarded([&] {
    if (connection->channel) return true;
    std::optional<Bundle> bundle = (*connection->handshake.*step)(peer_handle, handle_bytes);
    if (!bundle) return false;
    const std::string peer = connection->handshake->describe();
    plugin::note(connection->endpoint.host(),
                 "connected to " + peer + ", rails: " + std::to_string(bundle->rails) +
                     ", streams: " + std::to_string(bundle->sockets.size()),
                 TUTTI_NET_LOG_DEBUG);
    connection->endpoint.check_interfaces(*bundle);
    connection->interface_of_stream.clear();
    for (const Descriptor& socket : bundle->sockets)
      connection->interface_of_stream.push_back(connection->endpoint.interface_under(socket).name.c_str());
    connection->watch.emplace(connection->endpoint, *bundle, peer);
    connection->channel.emplace(std::move(bundle->sockets), bundle->rails, peer);
    connection->handshake.reset();
    return true;
  });
}

Status disconnect(Connection* connection, int drain) {
  if (drain && connection->channel && !connection->channel->drain()) return TUTTI_NET_AGAIN;
  if (!drain && connection->channel) connection->watch->note_end(connection->channel->streams());
  delete connection;
  return TUTTI_NET_OK;
}

Status offer_addresses(tutti_net_endpoint_t* endpoint, const char* const* ips, int count) {
  return guarded([&] {
    for (const char* ip : std::span(ips, static_cast<size_t>(count))) endpoint->offer(ip);
  });
}

Status review(Connection* connection) {
  return Entry::enter(connection, [&](Channel& channel) { return connection->watch->review(channel.streams()); });
}

int traffic(Connection* connection, tutti_net_traffic_t* out, int capacity) {
  int count = 0;
  for (size_t i = 0; connection->channel && i < connection->interface_of_stream.size(); ++i) {
    const std::string_view name = connection->interface_of_stream[i];
    tutti_net_traffic_t* entry = std::ranges::find(out, out + count, name, &tutti_net_traffic_t::name);
    if (entry == out + capacity) continue;
    if (entry == out + count) out[count++] = {connection->interface_of_stream[i]};
    const OutputState state = connection->channel->streams()[i].output_state();
    entry->sent_bytes += static_cast<uint64_t>(std::max<int64_t>(state.delivered_bytes, 0));
    entry->received_bytes += state.received_bytes;
    entry->resent_bytes += state.resent_bytes;
  }
  return count;
}

constexpr tutti_net_v1_t table = plugin::with_messages<Entry>({
    .name = "socket",
    .open = plugin::open_endpoint,
    .close = plugin::close_endpoint,
    .device_count = device_count,
    .properties = properties,
    .listen = listen,
    .connect = join<&Handshake::connect>,
    .accept = join<&Handshake::accept>,
    .disconnect = disconnect,
    .offer_addresses = offer_addresses,
    .review = review,
    .traffic = traffic,
});

}  // namespace
}  // namespace tutti::tcp

const tutti_net_v1_t tutti_net_v1 = tutti::tcp::table;
