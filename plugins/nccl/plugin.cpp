// The net.h table of the adapter for NCCL's network plugins. Exceptions end here.
#include <cstdio>
#include <cstring>
#include <mutex>
#include <set>

#include "connection.h"

struct tutti_net_endpoint {
  tutti_net_endpoint(const tutti_net_host_t& its_host, const char* path)
      : host(its_host), vendor(path), devices(vendor.usable_devices()) {}

  const tutti_net_host_t& host;
  tutti::nccl::Vendor vendor;
  const std::vector<tutti::nccl::Device> devices;
  // NCCL drives all comms of a rank from one thread, so a plugin may share state among them without locks.
  std::mutex mutex;
  std::set<tutti_net_connection*> connections;
};

struct tutti_net_connection {
  tutti_net_endpoint& endpoint;
  tutti::nccl::Connection link;
};

namespace tutti::nccl {
namespace {

// Answered by the loader during open.
constexpr const char* file_setting = "TUTTI_NCCL_PLUGIN_FILE";

thread_local char error_text[1024];

// The body gives false for AGAIN.
template <typename Body>
tutti_net_status_t guarded(const tutti_net_host_t& host, Body body) {
  const LogScope scope(host);
  try {
    return body() ? TUTTI_NET_OK : TUTTI_NET_AGAIN;
  } catch (const std::exception& error) {
    std::snprintf(error_text, sizeof error_text, "%s", error.what());
    const auto* failure = dynamic_cast<const Failure*>(&error);
    return failure != nullptr && failure->is_remote ? TUTTI_NET_CLOSED : TUTTI_NET_ERROR;
  }
}

template <typename Body>
tutti_net_status_t locked(tutti_net_endpoint& endpoint, Body body) {
  const std::lock_guard lock(endpoint.mutex);
  return guarded(endpoint.host, body);
}

const Device& device_at(const tutti_net_endpoint& endpoint, int index) {
  if (index < 0 || static_cast<size_t>(index) >= endpoint.devices.size()) {
    throw Failure(endpoint.vendor.description() + " has no usable device " + std::to_string(index));
  }
  return endpoint.devices[static_cast<size_t>(index)];
}

tutti_net_status_t open(const tutti_net_host_t* host, tutti_net_endpoint_t** out) {
  return guarded(*host, [&] {
    const char* path = host->setting(host->user, file_setting);
    if (path == nullptr) {
      throw Failure(std::string("this is only an adapter. Name the NCCL plugin itself in TUTTI_NET_PLUGIN, or for ") +
                    "the conformance suite in " + file_setting);
    }
    auto endpoint = std::make_unique<tutti_net_endpoint>(*host, path);
    host->log(host->user, TUTTI_NET_LOG_INFO, ("Loaded " + endpoint->vendor.description() + ".").c_str());
    *out = endpoint.release();
    return true;
  });
}

void close(tutti_net_endpoint_t* endpoint) {
  const LogScope scope(endpoint->host);
  delete endpoint;
}

tutti_net_status_t properties(tutti_net_endpoint_t* endpoint, int index, tutti_net_properties_t* out) {
  return guarded(endpoint->host, [&] {
    const Device& device = device_at(*endpoint, index);
    *out = device.properties;
    out->name = device.name.c_str();
    out->pci_path = device.pci_path.empty() ? nullptr : device.pci_path.c_str();
    out->max_requests = Lane::depth;
    return true;
  });
}

tutti_net_status_t listen(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route, tutti_net_connection_t** out,
                          void* handle, size_t* handle_bytes) {
  return locked(*endpoint, [&] {
    const int device = device_at(*endpoint, route->device_count > 0 ? route->devices[0] : 0).index;
    Connection::Invitation invitation;
    std::unique_ptr<tutti_net_connection> connection(
        new tutti_net_connection{*endpoint, {endpoint->vendor, device, route->peer_name, invitation}});
    endpoint->connections.insert(connection.get());
    std::memcpy(handle, &invitation, sizeof invitation);
    *handle_bytes = sizeof invitation;
    *out = connection.release();
    return true;
  });
}

// Each side both connects and accepts.
tutti_net_status_t join(tutti_net_connection_t* connection, const void* peer_handle, size_t handle_bytes) {
  return locked(connection->endpoint, [&] { return connection->link.join(peer_handle, handle_bytes); });
}

// There is nothing to drain: a send counts as finished only once the plugin says so, and NCCL may close after that.
tutti_net_status_t disconnect(tutti_net_connection_t* connection, int /*drain*/) {
  return locked(connection->endpoint, [&] {
    connection->endpoint.connections.erase(connection);
    delete connection;
    return true;
  });
}

tutti_net_status_t register_memory(tutti_net_endpoint_t* endpoint, void* data, size_t bytes, uint32_t kind, int,
                                   uint64_t, tutti_net_memory_t** out) {
  return guarded(endpoint->host, [&] {
    if (kind != TUTTI_NET_MEMORY_HOST) throw Failure("the NCCL adapter carries host memory only");
    *out = new tutti_net_memory{data, bytes};
    return true;
  });
}

void deregister_memory(tutti_net_endpoint_t* endpoint, tutti_net_memory_t* memory) {
  locked(*endpoint, [&] {
    for (tutti_net_connection* connection : endpoint->connections) connection->link.forget(memory);
    return true;
  });
  delete memory;
}

tutti_net_status_t isend(tutti_net_connection_t* connection, const void* header, const void* data, size_t bytes,
                         tutti_net_memory_t* memory, tutti_net_request_t** request) {
  return locked(connection->endpoint, [&] { return connection->link.send(header, data, bytes, memory, *request); });
}

tutti_net_status_t probe(tutti_net_connection_t* connection, tutti_net_message_t* out) {
  return locked(connection->endpoint, [&] { return connection->link.probe(*out); });
}

tutti_net_status_t irecv(tutti_net_connection_t* connection, void* data, tutti_net_memory_t* memory,
                         tutti_net_request_t** request) {
  return locked(connection->endpoint, [&] { return connection->link.receive(data, memory, *request); });
}

tutti_net_status_t release(tutti_net_connection_t* connection) {
  return locked(connection->endpoint, [&] {
    connection->link.release();
    return true;
  });
}

tutti_net_status_t test(tutti_net_connection_t* connection, tutti_net_request_t* request) {
  return locked(connection->endpoint, [&] { return connection->link.test(request); });
}

}  // namespace
}  // namespace tutti::nccl

const tutti_net_v1_t tutti_net_v1 = {
    .abi_version = TUTTI_NET_ABI_VERSION,
    .struct_size = sizeof(tutti_net_v1_t),
    .name = "nccl",
    .last_error = []() -> const char* { return tutti::nccl::error_text; },
    .open = tutti::nccl::open,
    .close = tutti::nccl::close,
    .device_count = [](tutti_net_endpoint_t* endpoint) { return static_cast<int>(endpoint->devices.size()); },
    .properties = tutti::nccl::properties,
    .listen = tutti::nccl::listen,
    .connect = tutti::nccl::join,
    .accept = tutti::nccl::join,
    .disconnect = tutti::nccl::disconnect,
    .register_memory = tutti::nccl::register_memory,
    .deregister_memory = tutti::nccl::deregister_memory,
    .isend = tutti::nccl::isend,
    .probe = tutti::nccl::probe,
    .irecv = tutti::nccl::irecv,
    .release = tutti::nccl::release,
    .test = tutti::nccl::test,
};
