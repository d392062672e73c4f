// The net.h table of the adapter for NCCL's network plugins.
//
// The runtime names the plugin's file in TUTTI_NCCL_PLUGIN_FILE. Set that yourself to run tutti-net-conformance on
// libtutti-nccl-adapter.so. The plugin's warnings become part of errors, and its other messages are logged at debug.
#include <fcntl.h>

#include <cerrno>
#include <cstring>

#include "../common/table.h"
#include "endpoint.h"
#include "lifetime.h"

struct tutti_net_connection {
  tutti_net_endpoint& endpoint;
  tutti::nccl::Lifetime lifetime;
};

namespace tutti::nccl {

// This is tutti_net_v1, but writable: only open learns whether the plugin reduces.
extern __attribute__((visibility("default"))) tutti_net_v1_t exported_table __asm__("tutti_net_v1");

namespace {

// Answered by the loader during open.
constexpr const char* file_setting = "TUTTI_NCCL_PLUGIN_FILE";

// Messages do not depend on it, so a failure only leaves reductions to the ordinary algorithms.
void open_collnet(tutti_net_endpoint& endpoint, const char* path) {
  try {
    endpoint.collnet = std::make_shared<CollNet>(path, endpoint.vendor);
  } catch (const Failure& failure) {
    endpoint.why_no_collnet = failure.what();
    return plugin::note(endpoint.host, "No reduction in the network: " + endpoint.why_no_collnet + ".");
  }
  plugin::note(endpoint.host, "Loaded the CollNet table " + endpoint.collnet->description() + ".");
  static std::once_flag offered;
  std::call_once(offered, [] { exported_table.reduction = &reduction_table; });
}

tutti_net_status_t open(const tutti_net_host_t* host, tutti_net_endpoint_t** out) {
  return guarded(*host, [&] {
    const char* path = host->setting(host->user, file_setting);
    if (path == nullptr) {
      throw Failure(std::string("this is only an adapter. Name the NCCL plugin itself in TUTTI_NET_PLUGIN, or for ") +
                    "the conformance suite in " + file_setting);
    }
    auto endpoint = std::make_unique<tutti_net_endpoint>(*host, path);
    const char* isolate = host->setting(host->user, "TUTTI_NET_ISOLATE");
    endpoint->isolates_connections = isolate == nullptr || std::strcmp(isolate, "0") != 0;
    plugin::note(*host, "Loaded " + endpoint->vendor->description() + ".");
    open_collnet(*endpoint, path);
    *out = endpoint.release();
  });
}

void close(tutti_net_endpoint_t* endpoint) {
  const LogScope scope(endpoint->host);
  delete endpoint;
}

tutti_net_status_t properties(tutti_net_endpoint_t* endpoint, int index, tutti_net_properties_t* out) {
  return guarded(endpoint->host, [&] {
    const Device& device = endpoint->device_at(index);
    *out = device.properties;
    out->name = device.name.c_str();
    out->pci_path = device.pci_path.empty() ? nullptr : device.pci_path.c_str();
    out->max_requests = Lane::depth;
  });
}

tutti_net_status_t listen(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route, tutti_net_connection_t** out,
                          void* handle, size_t* handle_bytes) {
  return guarded(endpoint->host, [&] {
    const Device& device = endpoint->device_at(route->device_count > 0 ? route->devices[0] : 0);
    Connection::Invitation invitation;
    std::unique_ptr<tutti_net_connection> connection(
        new tutti_net_connection{*endpoint,
                                 {endpoint->background_calls, endpoint->isolates_connections, endpoint->vendor, device,
                                  route->peer_name, invitation}});
    const std::lock_guard lock(endpoint->mutex);
    endpoint->connections.insert(connection.get());
    std::memcpy(handle, &invitation, sizeof invitation);
    *handle_bytes = sizeof invitation;
    *out = connection.release();
  });
}

// Each side both connects and accepts.
tutti_net_status_t join(tutti_net_connection_t* connection, const void* peer_handle, size_t handle_bytes) {
  return locked(connection->endpoint, [&] { return connection->lifetime.join(peer_handle, handle_bytes); });
}

// There is nothing to drain: a send counts as finished only once the plugin says so, and NCCL may close after that.
tutti_net_status_t disconnect(tutti_net_connection_t* connection, int /*drain*/) {
  tutti_net_endpoint& endpoint = connection->endpoint;
  const tutti_net_status_t status = locked(endpoint, [&] {
    endpoint.connections.erase(connection);
    return connection->lifetime.close(endpoint.host);
  });
  if (status != TUTTI_NET_AGAIN) delete connection;
  return status;
}

tutti_net_status_t register_memory(tutti_net_endpoint_t* endpoint, void* data, size_t bytes, uint32_t kind,
                                   int dmabuf_fd, uint64_t dmabuf_offset, tutti_net_memory_t** out) {
  return guarded(endpoint->host, [&] {
    uint32_t kinds = 0;
    for (const Device& device : endpoint->devices) kinds |= device.registrar.kinds;
    if ((kind & kinds) == 0) {
      throw Failure(endpoint->vendor->description() + " does not take memory of kind " + std::to_string(kind));
    }
    static const auto token = std::make_shared<bool>();
    tutti_net_memory memory{data, bytes, kind != TUTTI_NET_MEMORY_HOST, {}, dmabuf_offset};
    if (kind == TUTTI_NET_MEMORY_DMABUF && token.use_count() <= most_kept_dmabufs) {
      const int copy = fcntl(dmabuf_fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
      if (copy < 0) throw Failure("cannot keep the descriptor of a dma-buf: " + plugin::errno_text(errno));
      memory.dmabuf = plugin::Descriptor(copy);
      memory.dmabuf_token = token;
    } else if (kind == TUTTI_NET_MEMORY_DMABUF && (kinds & TUTTI_NET_MEMORY_DEVICE) == 0) {
      throw Failure(endpoint->vendor->description() + " takes GPU memory only as dma-bufs, and " +
                    std::to_string(most_kept_dmabufs) + " are in use. Register fewer and larger buffers");
    }
    *out = new tutti_net_memory(std::move(memory));
  });
}

void deregister_memory(tutti_net_endpoint_t* endpoint, tutti_net_memory_t* memory) {
  locked(*endpoint, [&] {
    for (tutti_net_connection* connection : endpoint->connections) {
      if (Connection* joined = connection->lifetime.connection()) joined->forget(memory);
    }
    forget_in_reducers(*endpoint, memory);
  });
  delete memory;
}

struct Entry {
  using Channel = Connection;
  using Request = tutti_net_request_t;

  template <typename Body>
  static tutti_net_status_t enter(tutti_net_connection_t* connection, const Body& body) {
    return locked(connection->endpoint, [&] {
      Connection* joined = connection->lifetime.connection();
      if (joined == nullptr) throw Failure("the connection is not ready. Repeat connect or accept until it gives OK");
      return body(*joined);
    });
  }
};

}  // namespace

constinit tutti_net_v1_t exported_table = plugin::with_messages<Entry>({
    .name = "nccl",
    .open = open,
    .close = close,
    .device_count = [](tutti_net_endpoint_t* endpoint) { return static_cast<int>(endpoint->devices.size()); },
    .properties = properties,
    .listen = listen,
    .connect = join,
    .accept = join,
    .disconnect = disconnect,
    .register_memory = register_memory,
    .deregister_memory = deregister_memory,
});

}  // namespace tutti::nccl
