#include "link/net/encrypted_endpoint.h"

#include <algorithm>
#include <cstring>

#include "link/net/encrypted_connection.h"
#include "link/net/plugin.h"

namespace tutti::net {
namespace {

struct EncryptedEndpoint {
  OpenEndpoint plugin;
  Secret secret;
  tutti_net_v1_t table;
  BufferPool buffers{EncryptedConnection::buffer_bytes};
};

EncryptedEndpoint& unwrap(tutti_net_endpoint_t* endpoint) { return *reinterpret_cast<EncryptedEndpoint*>(endpoint); }
EncryptedConnection& unwrap(tutti_net_connection_t* connection) {
  return *reinterpret_cast<EncryptedConnection*>(connection);
}

// Like a plugin, the table throws nothing.
template <typename Body>
tutti_net_status_t as_status(Body body) noexcept {
  try {
    return body();
  } catch (const std::exception&) {
    EncryptedConnection::set_last_error("Out of memory.");
    return TUTTI_NET_ERROR;
  }
}

template <auto member, typename... Arguments>
tutti_net_status_t on_connection(tutti_net_connection_t* connection, Arguments... arguments) {
  return as_status([&] { return (unwrap(connection).*member)(arguments...); });
}

tutti_net_status_t encrypted_properties(tutti_net_endpoint_t* endpoint, int device, tutti_net_properties_t* out) {
  const OpenEndpoint& plugin = unwrap(endpoint).plugin;
  if (const tutti_net_status_t status = plugin.api->properties(plugin.endpoint, device, out); status != TUTTI_NET_OK) {
    EncryptedConnection::set_last_error(plugin.api->last_error());
    return status;
  }
  out->memory_kinds = TUTTI_NET_MEMORY_HOST;
  out->max_requests = std::min<uint32_t>(out->max_requests, EncryptedConnection::most_sends);
  out->max_message_bytes =
      std::min(out->max_message_bytes - EncryptedConnection::overhead_bytes, EncryptedConnection::most_payload_bytes);
  out->slice_bytes = std::min(out->slice_bytes, out->max_message_bytes);
  return TUTTI_NET_OK;
}

tutti_net_status_t offer_for_encrypted(tutti_net_endpoint_t* endpoint, const char* const* ips, int count) {
  const OpenEndpoint& plugin = unwrap(endpoint).plugin;
  const tutti_net_status_t status = plugin.api->offer_addresses(plugin.endpoint, ips, count);
  if (status != TUTTI_NET_OK) EncryptedConnection::set_last_error(plugin.api->last_error());
  return status;
}

tutti_net_status_t listen_encrypted(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route,
                                    tutti_net_connection_t** out, void* handle, size_t* handle_bytes) {
  return as_status([&] {
    EncryptedEndpoint& own = unwrap(endpoint);
    auto connection = std::make_unique<EncryptedConnection>(*own.plugin.api, own.secret, own.buffers);
    const tutti_net_status_t status = connection->listen(own.plugin.endpoint, route, handle, handle_bytes);
    if (status == TUTTI_NET_OK) *out = reinterpret_cast<tutti_net_connection_t*>(connection.release());
    return status;
  });
}

template <bool connects>
tutti_net_status_t join_encrypted(tutti_net_connection_t* connection, const void* peer_handle, size_t handle_bytes) {
  return on_connection<&EncryptedConnection::join>(connection, connects, peer_handle, handle_bytes);
}

tutti_net_status_t disconnect_encrypted(tutti_net_connection_t* connection, int drain) {
  const tutti_net_status_t status = unwrap(connection).disconnect(drain);
  if (status != TUTTI_NET_AGAIN) delete &unwrap(connection);
  return status;
}

// What it leaves null stays so, whatever the plugin offers.
tutti_net_v1_t encrypting_table(const tutti_net_v1_t& plugin) {
  tutti_net_v1_t table{.abi_version = TUTTI_NET_ABI_VERSION, .struct_size = sizeof table, .name = plugin.name};
  table.last_error = EncryptedConnection::last_error;
  table.close = [](tutti_net_endpoint_t* endpoint) {
    const std::unique_ptr<EncryptedEndpoint> own(&unwrap(endpoint));
    own->plugin.api->close(own->plugin.endpoint);
  };
  table.device_count = [](tutti_net_endpoint_t* endpoint) {
    return unwrap(endpoint).plugin.api->device_count(unwrap(endpoint).plugin.endpoint);
  };
  table.properties = encrypted_properties;
  table.listen = listen_encrypted;
  table.connect = join_encrypted<true>;
  table.accept = join_encrypted<false>;
  table.disconnect = disconnect_encrypted;
  table.isend = [](tutti_net_connection_t* connection, const void* header, const void* data, size_t bytes,
                   tutti_net_memory_t*, tutti_net_request_t** request) {
    return on_connection<&EncryptedConnection::send>(connection, header, data, bytes, request);
  };
  table.probe = on_connection<&EncryptedConnection::probe>;
  table.irecv = [](tutti_net_connection_t* connection, void* data, tutti_net_memory_t*, tutti_net_request_t** request) {
    *request = nullptr;
    return unwrap(connection).consume(data);
  };
  table.release = [](tutti_net_connection_t* connection) { return unwrap(connection).consume(nullptr); };
  table.test = on_connection<&EncryptedConnection::test>;
  if (plugin.arm != nullptr) table.arm = on_connection<&EncryptedConnection::arm>;
  if (has_spares(plugin)) {
    table.spare_count = [](tutti_net_endpoint_t* endpoint) {
      return unwrap(endpoint).plugin.api->spare_count(unwrap(endpoint).plugin.endpoint);
    };
  }
  if (counts_traffic(plugin)) {
    table.traffic = [](tutti_net_connection_t* connection, tutti_net_traffic_t* out, int capacity) {
      return unwrap(connection).traffic(out, capacity);
    };
  }
  if (!has_rail_members(plugin)) return table;
  if (plugin.offer_addresses != nullptr) table.offer_addresses = offer_for_encrypted;
  if (plugin.review != nullptr) table.review = on_connection<&EncryptedConnection::review>;
  return table;
}

}  // namespace

OpenEndpoint encrypt_endpoint(const OpenEndpoint& plugin, const Secret& secret) {
  auto* own = new EncryptedEndpoint{plugin, secret, encrypting_table(*plugin.api)};
  return {&own->table, reinterpret_cast<tutti_net_endpoint_t*>(own)};
}

std::optional<Duration> landing_time_of_shown(tutti_net_connection_t* connection) {
  return unwrap(connection).landing_time_of_shown();
}

bool tells_of_damage(const char* reason) {
  return reason != nullptr && std::strcmp(reason, EncryptedConnection::damage) == 0;
}

}  // namespace tutti::net
