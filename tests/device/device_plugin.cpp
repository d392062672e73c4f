// The socket plugin, made to take the emulated device's memory as an RDMA adapter takes a GPU's. It counts that use.
#include "device_plugin.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <mutex>

#include "device_traffic.h"

using tutti::test::DeviceTraffic;

extern "C" {
__attribute__((visibility("default"))) DeviceTraffic tutti_test_traffic;
}

namespace {

using tutti::test::is_on_device;
using tutti::test::table_in;

const auto& sockets = table_in<tutti_net_v1_t>("../tutti/libtutti-net-socket.so", "tutti_net_v1");
const auto& probe = table_in<tutti::test::EmulatedProbe>("libtutti-device-emulated.so", "tutti_test_probe");

struct Adapter {
  char name[16];
  char pci_path[64];
};

const auto adapters = [] {
  std::array<Adapter, DeviceTraffic::most_adapters> all{};
  for (unsigned i = 0; i < all.size(); ++i) {
    const unsigned bus = tutti::test::first_pci_bus + i;
    std::snprintf(all[i].name, sizeof all[i].name, "adapter%u", i);
    std::snprintf(all[i].pci_path, sizeof all[i].pci_path, "/sys/devices/pci0000:%02x/0000:%02x:00.1", bus, bus);
  }
  return all;
}();

// The socket plugin's objects have no room for a number of ours.
class Notes {
 public:
  void set(const void* object, int number) {
    const std::lock_guard lock(mutex_);
    numbers_[object] = number;
  }
  int of(const void* object) {
    const std::lock_guard lock(mutex_);
    return numbers_[object];
  }

 private:
  std::mutex mutex_;
  std::map<const void*, int> numbers_;
};
Notes& adapter_counts = *new Notes;  // Of endpoints. 0: the socket plugin's own devices.
Notes& used_adapters = *new Notes;   // Of connections.

tutti_net_status_t open_endpoint(const tutti_net_host_t* host, tutti_net_endpoint_t** out) {
  const tutti_net_status_t status = sockets.open(host, out);
  const char* count = std::getenv("TUTTI_TEST_ADAPTERS");
  if (status == TUTTI_NET_OK)
    adapter_counts.set(*out, count == nullptr ? 0 : std::clamp(std::atoi(count), 0, DeviceTraffic::most_adapters));
  return status;
}

int device_count(tutti_net_endpoint_t* endpoint) {
  const int count = adapter_counts.of(endpoint);
  return count != 0 ? count : sockets.device_count(endpoint);
}

tutti_net_status_t properties(tutti_net_endpoint_t* endpoint, int device, tutti_net_properties_t* out) {
  const bool is_made_up = adapter_counts.of(endpoint) != 0;
  const tutti_net_status_t status = sockets.properties(endpoint, is_made_up ? 0 : device, out);
  out->memory_kinds = TUTTI_NET_MEMORY_HOST | TUTTI_NET_MEMORY_DEVICE;
  if (is_made_up) {
    out->name = adapters.at(static_cast<size_t>(device)).name;
    out->pci_path = adapters.at(static_cast<size_t>(device)).pci_path;
  }
  return status;
}

tutti_net_status_t listen(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route, tutti_net_connection_t** out,
                          void* handle, size_t* handle_bytes) {
  const int first = 0;
  const tutti_net_route_t by_first{&first, 1, route->connects, route->peer_name, route->local_ip};
  const tutti_net_status_t status =
      sockets.listen(endpoint, adapter_counts.of(endpoint) != 0 ? &by_first : route, out, handle, handle_bytes);
  if (status == TUTTI_NET_OK)
    used_adapters.set(*out, route->device_count == 0 ? 0 : route->devices[0] % DeviceTraffic::most_adapters);
  return status;
}

tutti_net_status_t register_memory(tutti_net_endpoint_t*, void* data, size_t, uint32_t kind, int, uint64_t,
                                   tutti_net_memory_t** out) {
  *out = new tutti_net_memory{kind == TUTTI_NET_MEMORY_DEVICE ? &probe.use_of(data) : nullptr};
  if (is_on_device(*out)) ++(*out)->use->registrations;
  return TUTTI_NET_OK;
}

void deregister_memory(tutti_net_endpoint_t*, tutti_net_memory_t* memory) {
  if (is_on_device(memory)) --memory->use->registrations;
  delete memory;
}

tutti_net_status_t isend(tutti_net_connection_t* connection, const void* header, const void* data, size_t bytes,
                         tutti_net_memory_t* memory, tutti_net_request_t** request) {
  const bool is_from_device = is_on_device(memory);
  const tutti_net_status_t status =
      sockets.isend(connection, header, is_from_device ? probe.translate(data, bytes) : data, bytes, nullptr, request);
  if (status != TUTTI_NET_OK) return status;
  if (is_from_device) memory->use->sent_bytes += bytes;
  (is_from_device ? tutti_test_traffic.sent_from_device : tutti_test_traffic.sent_from_host) += bytes;
  tutti_test_traffic.sent_by_adapter[used_adapters.of(connection)] += bytes;
  return status;
}

tutti_net_status_t irecv(tutti_net_connection_t* connection, void* data, tutti_net_memory_t* memory,
                         tutti_net_request_t** request) {
  const bool is_into_device = is_on_device(memory);
  tutti_net_message_t message{};
  tutti_net_status_t status = sockets.probe(connection, &message);
  if (status == TUTTI_NET_OK)
    status = sockets.irecv(connection, is_into_device ? probe.translate(data, message.bytes) : data, nullptr, request);
  if (status == TUTTI_NET_OK)
    (is_into_device ? memory->use->landed_bytes : tutti_test_traffic.received_into_host) += message.bytes;
  return status;
}

tutti_net_status_t release(tutti_net_connection_t* connection) {
  tutti_net_message_t message{};
  tutti_net_status_t status = sockets.probe(connection, &message);
  if (status == TUTTI_NET_OK) status = sockets.release(connection);
  if (status == TUTTI_NET_OK) tutti_test_traffic.received_into_host += message.bytes;
  return status;
}

tutti_net_status_t flush(tutti_net_connection_t*, void*, size_t bytes, tutti_net_memory_t* memory,
                         tutti_net_request_t** request) {
  memory->use->flushed_bytes += bytes;
  *request = nullptr;
  return TUTTI_NET_OK;
}

}  // namespace

const tutti_net_v1_t tutti_net_v1 = [] {
  tutti_net_v1_t table = sockets;
  table.name = "device";
  table.open = open_endpoint;
  table.device_count = device_count;
  table.properties = properties;
  table.listen = listen;
  table.register_memory = register_memory;
  table.deregister_memory = deregister_memory;
  table.isend = isend;
  table.irecv = irecv;
  table.release = release;
  table.flush = flush;
  return table;
}();
