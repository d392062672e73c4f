#include "collnet.h"

#include <tutti/tutti.h>

#include <algorithm>
#include <utility>

namespace tutti::nccl {
namespace {

// What NCCL assumes of version 8, which states no limit. It also keeps that version's count within an int.
constexpr size_t most_call_bytes = 512 << 20;
static_assert(most_call_bytes <= most_flush_bytes);

// In the order of NCCL's enums.
constexpr tutti_op_t operators[] = {TUTTI_SUM, TUTTI_PROD, TUTTI_MAX, TUTTI_MIN};
constexpr struct {
  tutti_type_t type;
  size_t bytes;
  int since_version = abi::oldest_version;
} types[] = {{TUTTI_INT8, 1},    {TUTTI_UINT8, 1},    {TUTTI_INT32, 4},          {TUTTI_UINT32, 4},
             {TUTTI_INT64, 8},   {TUTTI_UINT64, 8},   {TUTTI_FLOAT16, 2},        {TUTTI_FLOAT32, 4},
             {TUTTI_FLOAT64, 8}, {TUTTI_BFLOAT16, 2}, {TUTTI_FLOAT8_E4M3, 1, 9}, {TUTTI_FLOAT8_E5M2, 1, 9}};
constexpr size_t widest_element_bytes = 8;

void require_collnet_members(const Table& table, const abi::CollNetV8& net) {
  table.require({{"devices", net.devices != nullptr},
                 {"getProperties", net.get_properties != nullptr},
                 {"listen", net.listen != nullptr},
                 {"connect", net.connect != nullptr},
                 {"reduceSupport", net.reduce_support != nullptr},
                 {"regMr", net.memory.reg_mr != nullptr},
                 {"deregMr", net.memory.dereg_mr != nullptr},
                 {"iallreduce", net.iallreduce != nullptr},
                 {"test", net.test != nullptr},
                 {"closeColl", net.close_coll != nullptr},
                 {"closeListen", net.close_listen != nullptr}});
}

}  // namespace

CollNet::CollNet(const std::string& path, std::shared_ptr<Vendor> net)
    : net_(std::move(net)), table_(path, "ncclCollNetPlugin") {
  table_.initialise([&](uint64_t comm_id) {
    return table_.version() >= 11 ? newest().init(&context_, comm_id, log) : calls_.init(log);
  });
  try {
    require_collnet_members(table_, calls_);
  } catch (...) {
    finalize();
    throw;
  }
}

void CollNet::finalize() noexcept {
  if (table_.version() >= 11) table_.finalize(newest().finalize, context_);
}

// The two tables number their devices alike.
CollNet::Port CollNet::port_of(const Device& device) const {
  int count = 0;
  table_.check(calls_.devices(&count), "devices");
  if (device.index >= count) throw Failure(description() + " does not reduce on " + device.name);
  const auto given = table_.read_properties(calls_.get_properties, device.index);
  const Registrar registrar(table_, calls_.memory, given.pointer_kinds, calls_.iflush != nullptr);
  // A dma-buf has a device address too.
  const bool takes_addresses = (registrar.kinds & TUTTI_NET_MEMORY_DEVICE) != 0;
  const uint32_t kinds = registrar.kinds | (takes_addresses ? uint32_t{TUTTI_NET_MEMORY_DMABUF} : 0);
  if ((device.registrar.kinds & ~kinds) != 0) {
    throw Failure(description() + " does not reduce in every kind of memory that " + device.name + " sends from");
  }
  const size_t max_bytes = given.max_collective_bytes != 0 ? given.max_collective_bytes : most_call_bytes;
  if (max_bytes < widest_element_bytes) {
    throw Failure(description() + " reduces only " + std::to_string(max_bytes) + " bytes at once");
  }
  return {device.index, std::min(max_bytes, most_call_bytes), registrar};
}

std::optional<Operation> CollNet::translate(int32_t type, int32_t op) const {
  const auto* its_op = std::find(std::begin(operators), std::end(operators), op);
  const auto* its_type = std::find_if(std::begin(types), std::end(types), [&](auto row) { return row.type == type; });
  if (its_op == std::end(operators) || its_type == std::end(types)) return {};
  if (table_.version() < its_type->since_version) return {};
  return Operation{static_cast<int>(its_type - types), static_cast<int>(its_op - operators), its_type->bytes};
}

bool CollNet::supports(const Operation& operation) const {
  int is_supported = 0;
  return calls_.reduce_support(operation.type, operation.op, &is_supported) == abi::success && is_supported != 0;
}

void* CollNet::listen(int device, Handle& handle) const {
  void* listener = nullptr;
  table_.check(table_.version() >= 11 ? newest().listen(context_, device, handle.data(), &listener)
                                      : calls_.listen(device, handle.data(), &listener),
               "listen");
  return listener;
}

void* CollNet::connect(std::vector<Handle>& handles, int rank, void* listener) const {
  const CudaContext::Scope scope(net_->cuda_context());
  std::vector<void*> addresses;
  for (Handle& handle : handles) addresses.push_back(handle.data());
  void* comm = nullptr;
  const auto size = static_cast<int>(handles.size());
  table_.check(calls_.connect(addresses.data(), size, rank, listener, &comm), "connect");
  if (comm == nullptr) throw Failure("connect of " + description() + " gave no comm");
  return comm;
}

void* CollNet::all_reduce(void* comm, void* in, void* in_registration, void* out, void* out_registration, size_t count,
                          const Operation& operation) const {
  void* request = nullptr;
  const auto start = [&](const auto& calls, auto elements) {
    return calls.iallreduce(comm, in, out, elements, operation.type, operation.op, in_registration, out_registration,
                            &request);
  };
  table_.check(
      table_.version() == 8 ? start(calls_, static_cast<int>(count)) : start(table_.as<abi::CollNetV9>(), count),
      "iallreduce");
  return request;
}

void* CollNet::flush(void* comm, void* data, size_t bytes, void* registration) const {
  void* request = nullptr;
  table_.check(calls_.iflush(comm, data, static_cast<int>(bytes), registration, &request), "iflush");
  return request;
}

bool CollNet::test(void* request) const {
  int done = 0, size = 0;
  table_.check(calls_.test(request, &done, &size), "test");
  return done != 0;
}

}  // namespace tutti::nccl
