// The device plugin with a reduction table, whose switch is in this process. It has sums and maxima of 32-bit types.
#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "device_plugin.h"
#include "kernels/reference.h"
#include "switch_probe.h"

using tutti::test::SwitchProbe;

extern "C" {
__attribute__((visibility("default"))) SwitchProbe tutti_test_switch;
}

struct Reduction {
  std::vector<tutti::reference::Bytes> inputs;
  size_t arrived = 0;
  tutti::reference::Bytes result;
};

struct Tree {
  std::map<uint64_t, std::shared_ptr<Reduction>> incomplete;
};

struct tutti_net_request {
  std::shared_ptr<Reduction> reduction;
  void* out;
};

struct tutti_net_reducer {
  uint64_t id;
  std::shared_ptr<Tree> tree;
  size_t rank = 0;
  size_t size = 0;
  uint64_t started = 0;
  int calls = 0;
  std::map<tutti_net_request*, std::unique_ptr<tutti_net_request>> requests;
};

namespace {

using tutti::test::is_on_device;

const auto& inner = tutti::test::table_in<tutti_net_v1_t>("libtutti-net-device.so", "tutti_net_v1");
const auto& probe =
    tutti::test::table_in<tutti::test::EmulatedProbe>("libtutti-device-emulated.so", "tutti_test_probe");

std::mutex mutex;
std::map<uint64_t, std::weak_ptr<Tree>> trees;
uint64_t last_id = 0;
thread_local bool has_failed = false;

bool strikes(SwitchProbe::Fault fault) {
  return has_failed = tutti_test_switch.fault.compare_exchange_strong(fault, SwitchProbe::Fault::none);
}

tutti_net_status_t prepare(tutti_net_endpoint_t*, int, tutti_net_reducer_t** out, void* handle, size_t* handle_bytes) {
  if (strikes(SwitchProbe::Fault::in_prepare)) return TUTTI_NET_ERROR;
  const std::lock_guard lock(mutex);
  *out = new tutti_net_reducer{++last_id};
  ++tutti_test_switch.members;
  std::memcpy(handle, &last_id, sizeof last_id);
  // Handles may differ in length.
  *handle_bytes = sizeof last_id + last_id % 3;
  return TUTTI_NET_OK;
}

tutti_net_status_t join(tutti_net_reducer_t* reducer, const void* const* handles, int rank, int size) {
  if (strikes(SwitchProbe::Fault::in_join)) return TUTTI_NET_ERROR;
  if (reducer->calls++ == 0) return TUTTI_NET_AGAIN;
  if (std::memcmp(handles[rank], &reducer->id, sizeof reducer->id) != 0) std::abort();
  uint64_t first = 0;
  std::memcpy(&first, handles[0], sizeof first);
  const std::lock_guard lock(mutex);
  reducer->tree = trees[first].lock();
  if (!reducer->tree) trees[first] = reducer->tree = std::make_shared<Tree>();
  reducer->rank = static_cast<size_t>(rank);
  reducer->size = static_cast<size_t>(size);
  return TUTTI_NET_OK;
}

int supports(tutti_net_reducer_t*, int32_t type, int32_t op) {
  return (type == TUTTI_INT32 || type == TUTTI_FLOAT32) && (op == TUTTI_SUM || op == TUTTI_MAX);
}

void* reach(const void* data, size_t bytes, tutti_net_memory_t* memory, bool is_input) {
  if (!is_on_device(memory)) {
    if (memory != nullptr) tutti_test_switch.registered_host_bytes += bytes;
    return const_cast<void*>(data);
  }
  (is_input ? memory->use->sent_bytes : memory->use->landed_bytes) += bytes;
  return probe.translate(data, bytes);
}

tutti_net_status_t all_reduce(tutti_net_reducer_t* reducer, const void* in, tutti_net_memory_t* in_memory, void* out,
                              tutti_net_memory_t* out_memory, size_t count, int32_t type, int32_t op,
                              tutti_net_request_t** request) {
  if (count == 0 || supports(reducer, type, op) == 0) std::abort();
  if (strikes(SwitchProbe::Fault::in_reduction)) return TUTTI_NET_ERROR;
  if (++reducer->calls % 3 == 0) return TUTTI_NET_AGAIN;
  const size_t bytes = count * 4;
  tutti_test_switch.sent_bytes += bytes;
  const auto* input = static_cast<const uint8_t*>(reach(in, bytes, in_memory, true));
  auto made = std::make_unique<tutti_net_request>();
  made->out = reach(out, bytes, out_memory, false);

  const std::lock_guard lock(mutex);
  const auto entry = reducer->tree->incomplete.try_emplace(reducer->started++, std::make_shared<Reduction>()).first;
  Reduction& reduction = *(made->reduction = entry->second);
  reduction.inputs.resize(reducer->size);
  reduction.inputs[reducer->rank].assign(input, input + bytes);
  if (++reduction.arrived == reducer->size) {
    const auto differs = [&](const tutti::reference::Bytes& other) { return other.size() != bytes; };
    if (std::any_of(reduction.inputs.begin(), reduction.inputs.end(), differs)) std::abort();
    reduction.result = tutti::reference::reduce(type, op, reduction.inputs);
    reducer->tree->incomplete.erase(entry);
  }
  *request = made.get();
  reducer->requests[*request] = std::move(made);
  return TUTTI_NET_OK;
}

tutti_net_status_t test(tutti_net_reducer_t* reducer, tutti_net_request_t* request) {
  const std::lock_guard lock(mutex);
  const tutti::reference::Bytes& result = request->reduction->result;
  if (result.empty()) return TUTTI_NET_AGAIN;
  std::memcpy(request->out, result.data(), result.size());
  reducer->requests.erase(request);
  return TUTTI_NET_OK;
}

tutti_net_status_t leave(tutti_net_reducer_t* reducer) {
  const std::lock_guard lock(mutex);
  delete reducer;
  --tutti_test_switch.members;
  return TUTTI_NET_OK;
}

constexpr tutti_net_reduction_t reduction_table{prepare, join, supports, all_reduce, test, leave};

}  // namespace

const tutti_net_v1_t tutti_net_v1 = [] {
  tutti_net_v1_t table = inner;
  table.name = "switch";
  table.reduction = &reduction_table;
  table.last_error = [] { return std::exchange(has_failed, false) ? "the switch is on fire" : inner.last_error(); };
  // The further adapters are the first one again.
  table.device_count = [](tutti_net_endpoint_t*) { return tutti_test_switch.adapters.load(); };
  table.properties = [](tutti_net_endpoint_t* endpoint, int, tutti_net_properties_t* out) {
    return inner.properties(endpoint, 0, out);
  };
  table.listen = [](tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route, tutti_net_connection_t** out,
                    void* handle, size_t* handle_bytes) {
    const int first = 0;
    const tutti_net_route_t by_first{&first, 1, route->connects, route->peer_name, route->local_ip};
    return inner.listen(endpoint, &by_first, out, handle, handle_bytes);
  };
  return table;
}();
