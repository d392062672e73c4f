// The table of net.h: the one place where the worker's lock is taken, and where failures become statuses.
#include <mutex>

#include "../common/table.h"
#include "connection.h"

struct tutti_net_connection : tutti::ucx::Connection {
  using Connection::Connection;
};

struct tutti_net_endpoint : tutti::ucx::Worker {
  using Worker::Worker;
  ~tutti_net_endpoint() {
    for (const auto& connection : abandoned) {
      while (!connection->close(false)) sched_yield();
    }
  }

  // Closing an endpoint that UCX is still connecting can fail an assertion in the peer's UCX 1.13. Such connections
  // hold no buffers, so they stay until the end.
  std::vector<std::unique_ptr<tutti_net_connection>> abandoned;
};

namespace tutti::ucx {
namespace {

using plugin::guarded;
using Status = tutti_net_status_t;

constexpr size_t best_slice_bytes = 1 << 20;

template <typename Body>
Status locked(Worker& worker, const Body& body) noexcept {
  const std::lock_guard lock(worker);
  return guarded(body);
}

struct Entry {
  using Channel = Connection;
  using Request = ucx::Request;

  template <typename Body>
  static Status enter(tutti_net_connection_t* connection, const Body& body) noexcept {
    return locked(connection->worker(), [&] { return body(*connection); });
  }
};

int device_count(tutti_net_endpoint_t*) { return 1; }

// UCX chooses adapters for each peer, so the one device has no speed or place of its own.
Status properties(tutti_net_endpoint_t* endpoint, int device, tutti_net_properties_t* out) {
  return guarded([&] {
    if (device != 0) throw Failure("the ucx plugin has device 0 only, not " + std::to_string(device));
    *out = {.name = "ucx",
            .memory_kinds = endpoint->memory_kinds(),
            .max_requests = most_requests,
            .max_message_bytes = most_message_bytes,
            .slice_bytes = best_slice_bytes};
  });
}

Status listen(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route, tutti_net_connection_t** out,
              void* handle, size_t* handle_bytes) {
  return locked(*endpoint, [&] {
    *out = new tutti_net_connection(*endpoint, route->peer_name);
    *handle_bytes = (*out)->write_handle(handle);
  });
}

Status join(tutti_net_connection_t* connection, const void* peer_handle, size_t handle_bytes) {
  return locked(connection->worker(), [&] { return connection->join(peer_handle, handle_bytes); });
}

Status disconnect(tutti_net_connection_t* connection, int drain) {
  return locked(connection->worker(), [&] {
    if (connection->is_half_joined()) {
      static_cast<tutti_net_endpoint&>(connection->worker()).abandoned.emplace_back(connection);
      return true;
    }
    if (!connection->close(drain != 0)) return false;
    delete connection;
    return true;
  });
}

Status register_memory(tutti_net_endpoint_t* endpoint, void* data, size_t bytes, uint32_t kind, int, uint64_t,
                       tutti_net_memory_t** out) {
  return locked(*endpoint, [&] { *out = endpoint->register_memory(data, bytes, kind); });
}

void deregister_memory(tutti_net_endpoint_t* endpoint, tutti_net_memory_t* memory) {
  const std::lock_guard<Worker> lock(*endpoint);
  endpoint->deregister_memory(memory);
}

constexpr tutti_net_v1_t table = plugin::with_messages<Entry>({
    .name = "ucx",
    .open = plugin::open_endpoint,
    .close = plugin::close_endpoint,
    .device_count = device_count,
    .properties = properties,
    .listen = listen,
    .connect = join,
    .accept = join,
    .disconnect = disconnect,
    .register_memory = register_memory,
    .deregister_memory = deregister_memory,
});

}  // namespace
}  // namespace tutti::ucx

const tutti_net_v1_t tutti_net_v1 = tutti::ucx::table;
