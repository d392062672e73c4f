#include "vendor.h"

#include <algorithm>
#include <type_traits>
#include <utility>

namespace tutti::nccl {
namespace {

// test reports sizes as ints, and version 8 states no limit.
constexpr size_t most_message_bytes = 1 << 30;
constexpr size_t least_message_bytes = 64 << 10;
constexpr size_t slice_bytes = 512 << 10;

abi::Result ignore_event(abi::P*, int, abi::P, int64_t, abi::P) { return abi::success; }

template <typename Layout>
constexpr bool has_context = std::is_same_v<Layout, abi::V11>;

template <typename Layout>
void require_members(const Table& table, const Layout& net) {
  table.require({{"name", net.name != nullptr},
                 {"init", net.init != nullptr},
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

Table find_net(const std::string& path) {
  if (std::optional<Table> table = Table::find(path, "ncclNetPlugin")) return *std::move(table);
  throw Failure(path + " exports none of ncclNetPlugin_v8 to ncclNetPlugin_v12. Use a build for NCCL 2.20 to 2.32");
}

}  // namespace

Vendor::Vendor(const std::string& path) : table_(find_net(path)) {
  if (table_.version() == 8) calls_ = table_.as<abi::V8>();
  if (table_.version() == 9) calls_ = table_.as<abi::V9>();
  if (table_.version() == 10) calls_ = table_.as<abi::V10>();
  if (table_.version() >= 11) calls_ = table_.as<abi::V11>();
  std::visit([&](auto* net) { require_members(table_, *net); }, calls_);
  table_.initialise([&](uint64_t comm_id) {
    const auto call = [&]<typename Layout>(const Layout* net) {
      if constexpr (has_context<Layout>) {
        return net->init(&context_, comm_id, &config_, log, ignore_event);
      } else if constexpr (std::is_same_v<Layout, abi::V10>) {
        return net->init(log, ignore_event);
      } else {
        return net->init(log);
      }
    };
    return std::visit(call, calls_);
  });
}

Vendor::~Vendor() {
  if (const auto* net = std::get_if<const abi::V11*>(&calls_)) table_.finalize((*net)->finalize, context_);
}

std::optional<Device> Vendor::read_device(int index) {
  const auto given = table_.read_properties(std::visit([](auto* net) { return net->get_properties; }, calls_), index);
  const Registrar registrar = std::visit(
      [&](auto* net) { return Registrar(table_, net->memory, given.pointer_kinds, net->iflush != nullptr); }, calls_);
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
  check(std::visit([&](auto* net) { return net->devices(&count); }, calls_), "devices");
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
  void* listener = nullptr;
  const auto call = [&]<typename Layout>(const Layout* net) {
    if constexpr (has_context<Layout>) {
      return net->listen(context_, device, handle.data(), &listener);
    } else {
      return net->listen(device, handle.data(), &listener);
    }
  };
  check(std::visit(call, calls_), "listen");
  return listener;
}

void Vendor::close_listener(void* listener) noexcept {
  std::visit([&](auto* net) { net->close_listen(listener); }, calls_);
}

void* Vendor::connect(int device, Handle& handle) {
  void *comm = nullptr, *device_handle = nullptr;
  const auto call = [&]<typename Layout>(const Layout* net) {
    if constexpr (has_context<Layout>) {
      return net->connect(context_, device, handle.data(), &comm, &device_handle);
    } else if constexpr (std::is_same_v<Layout, abi::V10>) {
      return net->connect(device, &config_, handle.data(), &comm, &device_handle);
    } else {
      return net->connect(device, handle.data(), &comm, &device_handle);
    }
  };
  check(std::visit(call, calls_), "connect");
  return comm;
}

void* Vendor::accept(void* listener) {
  void *comm = nullptr, *device_handle = nullptr;
  check(std::visit([&](auto* net) { return net->accept(listener, &comm, &device_handle); }, calls_), "accept");
  return comm;
}

bool Vendor::close(Direction direction, void* comm) noexcept {
  const auto call = [&](auto* net) { return (direction == Direction::out ? net->close_send : net->close_recv)(comm); };
  return std::visit(call, calls_) == abi::success;
}

void* Vendor::post(Direction direction, void* comm, void* data, size_t bytes, void* registration) {
  void* request = nullptr;
  const bool sends = direction == Direction::out;
  const auto call = [&]<typename Layout>(const Layout* net) {
    int tag = 0;
    auto size = static_cast<std::conditional_t<std::is_same_v<Layout, abi::V8>, int, size_t>>(bytes);
    if constexpr (std::is_same_v<Layout, abi::V8> || std::is_same_v<Layout, abi::V9>) {
      return sends ? net->isend(comm, data, size, tag, registration, &request)
                   : net->irecv(comm, 1, &data, &size, &tag, &registration, &request);
    } else {
      void* profile = nullptr;
      return sends ? net->isend(comm, data, size, tag, registration, profile, &request)
                   : net->irecv(comm, 1, &data, &size, &tag, &registration, &profile, &request);
    }
  };
  check(std::visit(call, calls_), sends ? "isend" : "irecv");
  return request;
}

void* Vendor::flush(void* comm, void* data, size_t bytes, void* registration) {
  void* request = nullptr;
  int size = static_cast<int>(std::min(bytes, most_flush_bytes));
  void* start = static_cast<char*>(data) + (bytes - static_cast<size_t>(size));
  check(std::visit([&](auto* net) { return net->iflush(comm, 1, &start, &size, &registration, &request); }, calls_),
        "iflush");
  return request;
}

std::optional<size_t> Vendor::test(void* request) {
  int done = 0;
  int sizes[8] = {};  // Room for a plugin that fills in as many as a grouped receive can have.
  check(std::visit([&](auto* net) { return net->test(request, &done, sizes); }, calls_), "test");
  if (done == 0) return {};
  return static_cast<size_t>(sizes[0]);
}

}  // namespace tutti::nccl
