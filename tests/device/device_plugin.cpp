// The socket plugin, made to take the emulated device's memory as an RDMA adapter takes a GPU's. It counts that use.
#include "device_plugin.h"

namespace {

using tutti::test::is_on_device;
using tutti::test::table_in;

const auto& sockets = table_in<tutti_net_v1_t>("../tutti/libtutti-net-socket.so", "tutti_net_v1");
const auto& probe = table_in<tutti::test::EmulatedProbe>("libtutti-device-emulated.so", "tutti_test_probe");

tutti_net_status_t properties(tutti_net_endpoint_t* endpoint, int device, tutti_net_properties_t* out) {
  const tutti_net_status_t status = sockets.properties(endpoint, device, out);
  out->memory_kinds = TUTTI_NET_MEMORY_HOST | TUTTI_NET_MEMORY_DEVICE;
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
  if (!is_on_device(memory)) return sockets.isend(connection, header, data, bytes, nullptr, request);
  const tutti_net_status_t status =
      sockets.isend(connection, header, probe.translate(data, bytes), bytes, nullptr, request);
  if (status == TUTTI_NET_OK) memory->use->sent_bytes += bytes;
  return status;
}

tutti_net_status_t irecv(tutti_net_connection_t* connection, void* data, tutti_net_memory_t* memory,
                         tutti_net_request_t** request) {
  if (!is_on_device(memory)) return sockets.irecv(connection, data, nullptr, request);
  tutti_net_message_t message{};
  tutti_net_status_t status = sockets.probe(connection, &message);
  if (status == TUTTI_NET_OK)
    status = sockets.irecv(connection, probe.translate(data, message.bytes), nullptr, request);
  if (status == TUTTI_NET_OK) memory->use->landed_bytes += message.bytes;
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
  table.properties = properties;
  table.register_memory = register_memory;
  table.deregister_memory = deregister_memory;
  table.isend = isend;
  table.irecv = irecv;
  table.flush = flush;
  return table;
}();
