// The table of net.h: the one place where the worker's lock is taken, and where failures become statuses.
#include <poll.h>

#include <mutex>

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

  // Closing an endpoint that UCX is still wiring can fail an assertion in the peer's UCX 1.13. Such connections hold
  // no buffers, so they stay until the end.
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

Status open(const tutti_net_host_t* host, tutti_net_endpoint_t** out) {
  return guarded([&] {
    *out = new tutti_net_endpoint(*host);
    return true;
  });
}

void close(tutti_net_endpoint_t* endpoint) { delete endpoint; }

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
    return true;
  });
}

Status listen(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route, tutti_net_connection_t** out,
              void* handle, size_t* handle_bytes) {
  return locked(*endpoint, [&] {
    *out = new tutti_net_connection(*endpoint, route->peer_name);
    *handle_bytes = (*out)->write_handle(handle);
    return true;
  });
}

Status join(tutti_net_connection_t* connection, const void* peer_handle, size_t handle_bytes) {
  return locked(connection->worker(), [&] { return connection->join(peer_handle, handle_bytes); });
}

Status disconnect(tutti_net_connection_t* connection, int drain) {
  return locked(connection->worker(), [&] {
    if (connection->is_half_wired()) {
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
  return locked(*endpoint, [&] {
    *out = endpoint->register_memory(data, bytes, kind);
    return true;
  });
}

void deregister_memory(tutti_net_endpoint_t* endpoint, tutti_net_memory_t* memory) {
  const std::lock_guard<Worker> lock(*endpoint);
  endpoint->deregister_memory(memory);
}

Status isend(tutti_net_connection_t* connection, const void* header, const void* data, size_t bytes,
             tutti_net_memory_t* memory, tutti_net_request_t** out) {
  Request* request = nullptr;
  const Status status =
      locked(connection->worker(), [&] { return connection->send(header, data, bytes, memory, request); });
  *out = reinterpret_cast<tutti_net_request_t*>(request);
  return status;
}

Status probe(tutti_net_connection_t* connection, tutti_net_message_t* out) {
  return locked(connection->worker(), [&] { return connection->probe(*out); });
}

Status irecv(tutti_net_connection_t* connection, void* data, tutti_net_memory_t* memory, tutti_net_request_t** out) {
  Request* request = nullptr;
  const Status status = locked(connection->worker(), [&] { return connection->receive(data, memory, request); });
  *out = reinterpret_cast<tutti_net_request_t*>(request);
  return status;
}

Status release(tutti_net_connection_t* connection) {
  return locked(connection->worker(), [&] {
    connection->release();
    return true;
  });
}

Status test(tutti_net_connection_t* connection, tutti_net_request_t* request) {
  return locked(connection->worker(), [&] { return connection->test(*reinterpret_cast<Request*>(request)); });
}

Status arm(tutti_net_connection_t* connection, int* fd, short* events) {
  *events = POLLIN;
  return locked(connection->worker(), [&] { return connection->arm(*fd); });
}

}  // namespace
}  // namespace tutti::ucx

const tutti_net_v1_t tutti_net_v1 = {
    .abi_version = TUTTI_NET_ABI_VERSION,
    .struct_size = sizeof(tutti_net_v1_t),
    .name = "ucx",
    .last_error = tutti::plugin::last_error,
    .open = tutti::ucx::open,
    .close = tutti::ucx::close,
    .device_count = tutti::ucx::device_count,
    .properties = tutti::ucx::properties,
    .listen = tutti::ucx::listen,
    .connect = tutti::ucx::join,
    .accept = tutti::ucx::join,
    .disconnect = tutti::ucx::disconnect,
    .register_memory = tutti::ucx::register_memory,
    .deregister_memory = tutti::ucx::deregister_memory,
    .isend = tutti::ucx::isend,
    .probe = tutti::ucx::probe,
    .irecv = tutti::ucx::irecv,
    .release = tutti::ucx::release,
    .test = tutti::ucx::test,
    .arm = tutti::ucx::arm,
};
