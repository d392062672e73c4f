#include "vendor.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <map>
#include <mutex>
#include <type_traits>
#include <utility>

namespace tutti::nccl {
namespace {

// test reports sizes as ints, and version 8 states no limit.
constexpr size_t most_message_bytes = 1 << 30;
constexpr size_t least_message_bytes = 64 << 10;
constexpr size_t slice_bytes = 512 << 10;

thread_local const tutti_net_host_t* current_host = nullptr;
// A result code says little; the cause is in the warning before it.
thread_local char last_warning[512];

__attribute__((format(printf, 5, 6))) void log(int level, unsigned long, const char*, int, const char* format, ...) {
  if (current_host == nullptr || level == abi::log_trace) return;
  char text[sizeof last_warning];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  const bool is_warning = level == abi::log_warn || level == abi::log_abort;
  if (is_warning) std::snprintf(last_warning, sizeof last_warning, "%s", text);
  // Plugins also warn of a peer's orderly exit. A warning that matters becomes part of an error.
  current_host->log(current_host->user, is_warning ? TUTTI_NET_LOG_INFO : TUTTI_NET_LOG_DEBUG, text);
}

abi::Result ignore_event(abi::P*, int, abi::P, int64_t, abi::P) { return abi::success; }

std::string name_of(abi::Result result) {
  static const char* const names[] = {"success",           "a CUDA error",        "a system error",
                                      "an internal error", "an invalid argument", "invalid usage",
                                      "a remote error",    "\"in progress\"",     "a timeout"};
  const auto index = static_cast<size_t>(result);
  return index < std::size(names) ? names[index] : "result " + std::to_string(result);
}

template <typename Table>
constexpr bool has_context = std::is_same_v<Table, abi::V11>;

template <typename Table>
const char* first_missing_member(const Table& table) {
  const std::pair<const char*, bool> members[] = {
      {"name", table.name != nullptr},
      {"init", table.init != nullptr},
      {"devices", table.devices != nullptr},
      {"getProperties", table.get_properties != nullptr},
      {"listen", table.listen != nullptr},
      {"connect", table.connect != nullptr},
      {"accept", table.accept != nullptr},
      {"regMr", table.reg_mr != nullptr},
      {"deregMr", table.dereg_mr != nullptr},
      {"isend", table.isend != nullptr},
      {"irecv", table.irecv != nullptr},
      {"test", table.test != nullptr},
      {"closeSend", table.close_send != nullptr},
      {"closeRecv", table.close_recv != nullptr},
      {"closeListen", table.close_listen != nullptr},
  };
  for (const auto& [name, present] : members) {
    if (!present) return name;
  }
  return nullptr;
}

// Ranks may be threads, and NCCL never initialises or finalizes a plugin from two at once.
std::mutex lifetime_mutex;

}  // namespace

LogScope::LogScope(const tutti_net_host_t& host) {
  current_host = &host;
  last_warning[0] = '\0';
}

LogScope::~LogScope() { current_host = nullptr; }

Vendor::Vendor(const std::string& path) {
  find_table(path);
  initialise();
}

Vendor::~Vendor() {
  const std::lock_guard lock(lifetime_mutex);
  const auto* table = std::get_if<const abi::V11*>(&table_);
  if (table != nullptr && (*table)->finalize != nullptr) (*table)->finalize(context_);
}

void Vendor::find_table(const std::string& path) {
  // Never closed: older plugins have no way to stop their threads.
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) throw Failure(std::string("cannot load the NCCL plugin: ") + dlerror());
  const void* table = nullptr;
  for (version_ = abi::newest_version; version_ >= abi::oldest_version; --version_) {
    table = dlsym(library, ("ncclNetPlugin_v" + std::to_string(version_)).c_str());
    if (table != nullptr) break;
  }
  if (table == nullptr) {
    throw Failure(path + " exports none of ncclNetPlugin_v8 to ncclNetPlugin_v12. Use a build for NCCL 2.20 to 2.32");
  }
  if (version_ == 8) table_ = static_cast<const abi::V8*>(table);
  if (version_ == 9) table_ = static_cast<const abi::V9*>(table);
  if (version_ == 10) table_ = static_cast<const abi::V10*>(table);
  if (version_ >= 11) table_ = static_cast<const abi::V11*>(table);

  const std::string origin = path + ", ABI v" + std::to_string(version_);
  std::visit(
      [&](auto* net) {
        if (const char* member = first_missing_member(*net)) {
          throw Failure(origin + ", leaves `" + member + "` null in its table, and NCCL requires it");
        }
        description_ = std::string("\"") + net->name + "\" (" + origin + ")";
      },
      table_);
}

void Vendor::initialise() {
  const std::lock_guard lock(lifetime_mutex);
  if (const auto* net = std::get_if<const abi::V11*>(&table_)) {
    static uint64_t context_count = 0;
    check((*net)->init(&context_, ++context_count, &config_, log, ignore_event), "init");
    return;
  }
  // Up to version 10 a plugin is initialised once in a process, even if that fails.
  static std::map<const void*, std::optional<Failure>> outcomes;
  const auto [outcome, is_first] = outcomes.try_emplace(std::visit([](const void* net) { return net; }, table_));
  try {
    if (is_first && version_ == 8) check(std::get<const abi::V8*>(table_)->init(log), "init");
    if (is_first && version_ == 9) check(std::get<const abi::V9*>(table_)->init(log), "init");
    if (is_first && version_ == 10) check(std::get<const abi::V10*>(table_)->init(log, ignore_event), "init");
  } catch (const Failure& failure) {
    outcome->second = failure;
  }
  if (outcome->second) throw Failure(*outcome->second);
}

void Vendor::check(abi::Result result, const char* call) const {
  if (result == abi::success) return;
  std::string sentence = std::string(call) + " of " + description_ + " gave " + name_of(result);
  if (last_warning[0] != '\0') sentence += std::string(": ") + last_warning;
  throw Failure(sentence, result == abi::remote);
}

template <typename Properties>
std::optional<Device> Vendor::read_device(int index) {
  Properties given{};
  check(std::visit([&](auto* net) { return net->get_properties(index, &given); }, table_), "getProperties");
  size_t max_bytes = most_message_bytes;
  if constexpr (!std::is_same_v<Properties, abi::PropertiesV8>) {
    if (given.max_p2p_bytes != 0) max_bytes = std::min(max_bytes, given.max_p2p_bytes);
  }
  if (given.device_type != 0 || (given.pointer_kinds & abi::host_pointer) == 0 || max_bytes < least_message_bytes) {
    return {};
  }
  return Device{index,
                given.name != nullptr ? given.name : std::to_string(index),
                given.pci_path != nullptr ? given.pci_path : "",
                {.megabits_per_second = static_cast<uint64_t>(std::max(given.megabits_per_second, 0)),
                 .latency_ns = given.latency_us > 0 ? static_cast<uint32_t>(std::min(given.latency_us, 1e6F) * 1e3) : 0,
                 .memory_kinds = TUTTI_NET_MEMORY_HOST,
                 .max_message_bytes = max_bytes,
                 .slice_bytes = std::min(slice_bytes, max_bytes)}};
}

std::vector<Device> Vendor::usable_devices() {
  int count = 0;
  check(std::visit([&](auto* net) { return net->devices(&count); }, table_), "devices");
  if (count <= 0) throw Failure(description_ + " found no device");
  std::vector<Device> devices;
  for (int index = 0; index < count; ++index) {
    const std::optional<Device> device = version_ == 8    ? read_device<abi::PropertiesV8>(index)
                                         : version_ <= 11 ? read_device<abi::PropertiesV9<4>>(index)
                                                          : read_device<abi::PropertiesV9<8>>(index);
    if (device) devices.push_back(*device);
  }
  if (devices.empty()) {
    throw Failure(description_ + " has no device that carries 64 KiB of host memory without NCCL's own kernels");
  }
  return devices;
}

void* Vendor::listen(int device, Handle& handle) {
  void* listener = nullptr;
  const auto call = [&]<typename Table>(const Table* net) {
    if constexpr (has_context<Table>) {
      return net->listen(context_, device, handle.data(), &listener);
    } else {
      return net->listen(device, handle.data(), &listener);
    }
  };
  check(std::visit(call, table_), "listen");
  return listener;
}

void Vendor::close_listener(void* listener) noexcept {
  std::visit([&](auto* net) { net->close_listen(listener); }, table_);
}

void* Vendor::connect(int device, Handle& handle) {
  void *comm = nullptr, *device_handle = nullptr;
  const auto call = [&]<typename Table>(const Table* net) {
    if constexpr (has_context<Table>) {
      return net->connect(context_, device, handle.data(), &comm, &device_handle);
    } else if constexpr (std::is_same_v<Table, abi::V10>) {
      return net->connect(device, &config_, handle.data(), &comm, &device_handle);
    } else {
      return net->connect(device, handle.data(), &comm, &device_handle);
    }
  };
  check(std::visit(call, table_), "connect");
  return comm;
}

void* Vendor::accept(void* listener) {
  void *comm = nullptr, *device_handle = nullptr;
  check(std::visit([&](auto* net) { return net->accept(listener, &comm, &device_handle); }, table_), "accept");
  return comm;
}

bool Vendor::close(Direction direction, void* comm) noexcept {
  const auto call = [&](auto* net) { return (direction == Direction::out ? net->close_send : net->close_recv)(comm); };
  return std::visit(call, table_) == abi::success;
}

void* Vendor::register_memory(void* comm, void* data, size_t bytes) {
  void* registration = nullptr;
  const auto call = [&](auto* net) { return net->reg_mr(comm, data, bytes, abi::host_pointer, &registration); };
  if (const abi::Result result = std::visit(call, table_); result != abi::success) {
    check(result, ("regMr (" + std::to_string(bytes) + " bytes; is `ulimit -l` high enough?)").c_str());
  }
  return registration;
}

void Vendor::deregister_memory(void* comm, void* registration) noexcept {
  std::visit([&](auto* net) { net->dereg_mr(comm, registration); }, table_);
}

void* Vendor::post(Direction direction, void* comm, void* data, size_t bytes, void* registration) {
  void* request = nullptr;
  const bool sends = direction == Direction::out;
  const auto call = [&]<typename Table>(const Table* net) {
    int tag = 0;
    auto size = static_cast<std::conditional_t<std::is_same_v<Table, abi::V8>, int, size_t>>(bytes);
    if constexpr (std::is_same_v<Table, abi::V8> || std::is_same_v<Table, abi::V9>) {
      return sends ? net->isend(comm, data, size, tag, registration, &request)
                   : net->irecv(comm, 1, &data, &size, &tag, &registration, &request);
    } else {
      void* profile = nullptr;
      return sends ? net->isend(comm, data, size, tag, registration, profile, &request)
                   : net->irecv(comm, 1, &data, &size, &tag, &registration, &profile, &request);
    }
  };
  check(std::visit(call, table_), sends ? "isend" : "irecv");
  return request;
}

std::optional<size_t> Vendor::test(void* request) {
  int done = 0;
  int sizes[8] = {};  // Room for a plugin that fills in as many as a grouped receive can have.
  check(std::visit([&](auto* net) { return net->test(request, &done, sizes); }, table_), "test");
  if (done == 0) return {};
  return static_cast<size_t>(sizes[0]);
}

}  // namespace tutti::nccl
