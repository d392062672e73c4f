#include "vendor.h"

#include <algorithm>

namespace tutti::nccl {
namespace {

// test reports sizes as ints, and version 8 states no limit.
constexpr size_t most_message_bytes = 1 << 30;
constexpr size_t least_message_bytes = 64 << 10;
constexpr size_t slice_bytes = 512 << 10;

abi::Result ignore_event(abi::P*, int, abi::P, int64_t, abi::P) { return abi::success; }

void require_members(const Table& table, const abi::V8& net) {
  table.require({{"name", net.name != nullptr},
                 {"devices", net.devices != nullptr},
                 {"getProperties", net.get_properties != nullptr},
                 {"listen", net.listen != nullptr},
                 {"connect", net.connect != nullptr},
                 {"accept", net.accept != nullptr},
                 {"regMr", net.memory.reg_mr != nullptr},
                 {"deregMr", net.memory.dereg_mr != nullptr},
                 {"isend", net.isend != nullptr},
                 {"irecv", net.irecv != nullptr},
                 {"test", net.test != nullptr},
                 {"closeSend", net.close_send != nullptr},
                 {"closeRecv", net.close_recv != nullptr},
                 {"closeListen", net.close_listen != nullptr}});
}

}  // namespace

Vendor::Vendor(const std::string& path) : table_(path, "ncclNetPlugin", ". Use a build for NCCL 2.20 to 2.32") {
  table_.initialise([&](uint64_t comm_id) {
    if (table_.version() >= 11) return newest().init(&context_, comm_id, &config_, log, ignore_event);
    return table_.version() == 10 ? table_.as<abi::V10>().init(log, ignore_event) : calls_.init(log);
  });
  try {
    require_members(table_, calls_);
  } catch (...) {
    finalize();
    throw;
  }
}

void Vendor::finalize() noexcept {
  const CudaContext::Scope scope(cuda_context_);
  if (table_.version() >= 11) table_.finalize(newest().finalize, context_);
}

std::optional<Device> Vendor::read_device(int index) {
  const auto given = table_.read_properties(calls_.get_properties, index);
  const Registrar registrar(table_, calls_.memory, given.pointer_kinds, calls_.iflush != nullptr);
  const size_t max_bytes =
      given.max_p2p_bytes != 0 ? std::min(most_message_bytes, given.max_p2p_bytes) : most_message_bytes;
  if (given.device_type != 0 || (registrar.kinds & TUTTI_NET_MEMORY_HOST) == 0 || max_bytes < least_message_bytes) {
    return {};
  }
  return Device{index,
                given.name != nullptr ? given.name : std::to_string(index),
                given.pci_path != nullptr ? given.pci_path : "",
                {.megabits_per_second = static_cast<uint64_t>(std::max(given.megabits_per_second, 0)),
                 .latency_ns = given.latency_us > 0 ? static_cast<uint32_t>(std::min(given.latency_us, 1e6F) * 1e3) : 0,
                 .memory_kinds = registrar.kinds,
                 .max_message_bytes = max_bytes,
                 .slice_bytes = std::min(slice_bytes, max_bytes)},
                registrar};
}

std::vector<Device> Vendor::usable_devices() {
  int count = 0;
  check(calls_.devices(&count), "devices");
  if (count <= 0) throw Failure(description() + " found no device");
  std::vector<Device> devices;
  for (int index = 0; index < count; ++index) {
    if (const std::optional<Device> device = read_device(index)) devices.push_back(*device);
  }
  if (devices.empty()) {
    throw Failure(description() + " has no device that carries 64 KiB of host memory without NCCL's own kernels");
  }
  return devices;
}

void* Vendor::listen(int device, Handle& handle) {
  const CudaContext::Scope scope(cuda_context_);
  void* listener = nullptr;
  check(table_.version() >= 11 ? newest().listen(context_, device, handle.data(), &listener)
                               : calls_.listen(device, handle.data(), &listener),
        "listen");
  return listener;
}

void Vendor::close_listener(void* listener) const noexcept {
  const CudaContext::Scope scope(cuda_context_);
  calls_.close_listen(listener);
}

void* Vendor::connect(int device, Handle& handle) {
  const CudaContext::Scope scope(cuda_context_);
  void *comm = nullptr, *device_handle = nullptr;
  if (table_.version() >= 11) {
    check(newest().connect(context_, device, handle.data(), &comm, &device_handle), "connect");
  } else if (table_.version() == 10) {
    check(table_.as<abi::V10>().connect(device, &config_, handle.data(), &comm, &device_handle), "connect");
  } else {
    check(calls_.connect(device, handle.data(), &comm, &device_handle), "connect");
  }
  return comm;
}

void* Vendor::accept(void* listener) {
  const CudaContext::Scope scope(cuda_context_);
  void *comm = nullptr, *device_handle = nullptr;
  check(calls_.accept(listener, &comm, &device_handle), "accept");
  return comm;
}

bool Vendor::close(Direction direction, void* comm) noexcept {
  const CudaContext::Scope scope(cuda_context_);
  return (direction == Direction::out ? calls_.close_send : calls_.close_recv)(comm) == abi::success;
}

void* Vendor::post(Direction direction, void* comm, void* data, size_t bytes, void* registration) {
  void *request = nullptr, *profile = nullptr;
  int tag = 0;
  const auto post_by = [&](const auto& calls, auto size, auto... profiles) {
    if (direction == Direction::out)
      return check(calls.isend(comm, data, size, tag, registration, *profiles..., &request), "isend");
    check(calls.irecv(comm, 1, &data, &size, &tag, &registration, profiles..., &request), "irecv");
  };
  if (table_.version() == 8) post_by(calls_, static_cast<int>(bytes));
  if (table_.version() == 9) post_by(table_.as<abi::V9>(), bytes);
  if (table_.version() >= 10) post_by(table_.as<abi::V10>(), bytes, &profile);
  return request;
}

void* Vendor::flush(void* comm, void* data, size_t bytes, void* registration) {
  void* request = nullptr;
  int size = static_cast<int>(std::min(bytes, most_flush_bytes));
  void* start = static_cast<char*>(data) + (bytes - static_cast<size_t>(size));
  check(calls_.iflush(comm, 1, &start, &size, &registration, &request), "iflush");
  return request;
}

std::optional<size_t> Vendor::test(void* request) {
  int done = 0;
  int sizes[8] = {};  // Room for a plugin that fills in as many as a grouped receive can have.
  check(calls_.test(request, &done, sizes), "test");
  if (done == 0) return {};
  return static_cast<size_t>(sizes[0]);
}

}  // namespace tutti::nccl
