// The table of net.h: the one place where the worker's lock is taken, and where failures become statuses.
#include <mutex>

#include "../common/table.h"
#include "adapters.h"
#include "connection.h"

struct tutti_net_connection : tutti::ucx::Connection {
  using Connection::Connection;
};

namespace tutti::ucx {

struct Device : Worker {
  using Worker::Worker;
  ~Device() {
    for (const auto& connection : abandoned) {
      while (!connection->close(false)) sched_yield();
    }
  }

  // Closing an endpoint that UCX is still connecting can fail an assertion in the peer's UCX 1.13. Such connections
  // hold no buffers, so they stay until they have failed, or until the end.
  std::vector<std::unique_ptr<tutti_net_connection>> abandoned;
};

}  // namespace tutti::ucx

// As device 0 it lets UCX choose among all adapters. UCX cannot be kept off one that has failed, so where there are
// several, each is also a spare device, with a context of its own from its first use.
struct tutti_net_endpoint : tutti::ucx::Device {
  explicit tutti_net_endpoint(const tutti_net_host_t& host) : Device(""), adapters(tutti::ucx::adapters_of(context())) {
    tutti::plugin::note(host, std::string("Using UCX ") + tutti::ucx::ucp.get_version_string() + ".");
    if (adapters.size() < 2) return;
    spares.resize(adapters.size());
    name = adapters[0];
    for (size_t i = 1; i < adapters.size(); ++i) name += "+" + adapters[i];
  }

  size_t spare_index(int device) const {
    if (device < 1 || device > std::ssize(spares))
      throw tutti::ucx::Failure("the ucx plugin has no device " + std::to_string(device));
    return static_cast<size_t>(device) - 1;
  }

  Device& device_at(int device) {
    if (device == 0) return *this;
    const size_t index = spare_index(device);
    if (!spares[index]) spares[index] = std::make_unique<Device>(adapters[index]);
    return *spares[index];
  }

  const std::vector<std::string> adapters;
  std::string name = "ucx";
  std::vector<std::unique_ptr<Device>> spares;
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
int spare_count(tutti_net_endpoint_t* endpoint) { return static_cast<int>(endpoint->spares.size()); }

// UCX chooses adapters for each peer, so a device has no speed or place of its own.
Status properties(tutti_net_endpoint_t* endpoint, int device, tutti_net_properties_t* out) {
  return guarded([&] {
    *out = {.name = (device == 0 ? endpoint->name : endpoint->adapters[endpoint->spare_index(device)]).c_str(),
            .memory_kinds = endpoint->memory_kinds(),
            .max_requests = most_requests,
            .max_message_bytes = most_message_bytes,
            .slice_bytes = best_slice_bytes};
  });
}

Status listen(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route, tutti_net_connection_t** out,
              void* handle, size_t* handle_bytes) {
  return guarded([&] {
    Device& device = endpoint->device_at(route->device_count > 0 ? route->devices[0] : 0);
    const std::lock_guard<Worker> lock(device);
    std::erase_if(device.abandoned, [](const auto& old) { return !old->is_half_joined() && old->close(false); });
    *out = new tutti_net_connection(device, route->peer_name);
    *handle_bytes = (*out)->write_handle(handle);
  });
}

Status join(tutti_net_connection_t* connection, const void* peer_handle, size_t handle_bytes) {
  return locked(connection->worker(), [&] { return connection->join(peer_handle, handle_bytes); });
}

Status disconnect(tutti_net_connection_t* connection, int drain) {
  return locked(connection->worker(), [&] {
    if (connection->is_half_joined()) {
      static_cast<Device&>(connection->worker()).abandoned.emplace_back(connection);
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
    .spare_count = spare_count,
});

}  // namespace
}  // namespace tutti::ucx

const tutti_net_v1_t tutti_net_v1 = tutti::ucx::table;
