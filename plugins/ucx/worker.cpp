#include "worker.h"

#include <strings.h>
#include <sys/random.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>

#include "alarm.h"
#include "connection.h"

namespace tutti::ucx {
namespace {

constexpr size_t default_rendezvous_bytes = 16 << 10;
constexpr char check_settings[] = ". Compare UCX_TLS, UCX_NET_DEVICES and other UCX_* variables with `ucx_info -d`";

// The other schemes let the sender write into a receive buffer, which closing our endpoint would not stop.
constexpr char safe_scheme[] = "get_zcopy";

void refuse_unsafe_scheme() {
  const char* scheme = std::getenv("UCX_RNDV_SCHEME");
  if (!scheme || strcasecmp(scheme, safe_scheme) == 0) return;
  throw Failure(std::string("with UCX_RNDV_SCHEME=") + scheme +
                " a peer could write into a buffer after its call has failed. Unset it, or set it to " + safe_scheme);
}

// The sender must know which protocol a message takes, so the plugin applies UCX_RNDV_THRESH itself.
size_t read_rendezvous_bytes() {
  const char* text = std::getenv("UCX_RNDV_THRESH");
  if (text && strcasecmp(text, "inf") == 0) return SIZE_MAX;
  if (!text || !std::isdigit(static_cast<unsigned char>(*text))) return default_rendezvous_bytes;
  char* unit = nullptr;
  const size_t count = std::strtoull(text, &unit, 10);
  const size_t power = std::string_view("bkmg").find(static_cast<char>(std::tolower(*unit)));
  return std::max<size_t>(1, power == std::string_view::npos ? count : count << (10 * power));
}

// Whether UCX_TLS leaves the transport, under any of its names. UCX warns about settings of those that are not in use.
template <typename... Aliases>
bool may_use(const char* transport, Aliases... aliases) {
  const char* text = std::getenv("UCX_TLS");
  if (!text) return true;
  const bool excludes = *text == '^';
  const std::string list = std::string(",") + (text + excludes) + ",";
  const auto names = [&](const std::string& name) { return list.find("," + name + ",") != std::string::npos; };
  return (names("all") || names(transport) || (names(aliases) || ...)) != excludes;
}

bool may_use_shared_memory() { return may_use("posix", "sm", "shm", "mm") || may_use("sysv", "sm", "shm", "mm"); }

// Only RDMA adapters are named with a port.
bool may_use_tcp(const std::string& adapter) {
  const char* named = std::getenv("UCX_NET_DEVICES");
  const std::string devices = adapter.empty() && named ? named : adapter;
  return may_use("tcp") &&
         (devices.starts_with('^') || std::ranges::count(devices, ':') <= std::ranges::count(devices, ','));
}

// Changes this context alone, so an MPI in the same process keeps its own configuration.
void set_default(ucp_config_t* config, const std::string& name, const char* value) {
  if (std::getenv(("UCX_" + name).c_str())) return;
  require(ucp.config_modify(config, name.c_str(), value), "set " + name);
}

// UCX 1.13 wants the name without its prefix, and 1.22 with.
void set_transport_default(ucp_config_t* config, const std::string& prefix, const char* name, const char* value) {
  if (std::getenv(("UCX_" + prefix + name).c_str())) return;
  if (ucp.config_modify(config, name, value) != UCS_OK) ucp.config_modify(config, (prefix + name).c_str(), value);
}

}  // namespace

Worker::Worker(const std::string& adapter) : rendezvous_bytes_(read_rendezvous_bytes()) {
  refuse_unsafe_scheme();
  load_library();
  create_context(adapter);
  create_worker();
  // Makes it unlikely that a stray frame of another job finds a connection. Any start works.
  if (getrandom(&next_connection_id_, sizeof next_connection_id_, GRND_NONBLOCK) < 0) next_connection_id_ = 1;
}

void Worker::create_context(const std::string& adapter) {
  ucp_config_t* read = nullptr;
  require(ucp.config_read(nullptr, nullptr, &read), "read its configuration", check_settings);
  const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config(read, ucp.config_release);
  // Without this, endpoints that report failure cannot use shared memory.
  if (may_use_shared_memory() && !std::getenv("UCX_POSIX_ERROR_HANDLING") && !std::getenv("UCX_SYSV_ERROR_HANDLING")) {
    set_default(read, "MM_ERROR_HANDLING", "y");
  }
  // Likewise for cross-memory attach, which cannot revoke access. Confirmations make up for that, and it keeps
  // payloads from filling the queue that a hang-up must pass.
  if (may_use_shared_memory()) set_transport_default(read, "CMA_", "MEMORY_INVALIDATE", "y");
  // Only keepalive notices a dead peer on shared memory, and UCX's own interval is 20 s. Elsewhere it is left
  // off: that of UCX 1.13 crashes on a peer that has reached this rank over TCP, and cannot be reached in return.
  set_default(read, "KEEPALIVE_INTERVAL", adapter.empty() && may_use_shared_memory() ? "1s" : "inf");
  set_default(read, "RNDV_SCHEME", safe_scheme);
  // A connect that blocks would stop the control thread for minutes behind a silent interface.
  if (may_use_tcp(adapter)) set_transport_default(read, "TCP_", "CONN_NB", "y");
  if (!adapter.empty()) require(ucp.config_modify(read, "NET_DEVICES", adapter.c_str()), "take " + adapter);

  const ucp_params_t params{.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
  ucp_context_h context = nullptr;
  require(ucp.init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, read, &context), "start", check_settings);
  context_ = {context, ucp.cleanup};

  ucp_context_attr_t attributes{.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
  require(ucp.context_query(context, &attributes), "list its memory types");
  if (attributes.memory_types & (UCS_BIT(UCS_MEMORY_TYPE_CUDA) | UCS_BIT(UCS_MEMORY_TYPE_ROCM))) {
    memory_kinds_ |= TUTTI_NET_MEMORY_DEVICE;
  }
}

void Worker::create_worker() {
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  require(ucp.worker_create(context_.get(), &params, &worker), "create a worker", check_settings);
  worker_ = {worker, ucp.worker_destroy};
  require(ucp.worker_get_efd(worker, &event_fd_), "give a descriptor to sleep on");

  const ucp_am_handler_param_t handler{.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                                                     UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                       .id = active_message_id,
                                       .flags = UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA,
                                       .cb = on_frame,
                                       .arg = this};
  require(ucp.worker_set_am_recv_handler(worker, &handler), "receive active messages");

  ucp_address_t* address = nullptr;
  size_t bytes = 0;
  require(ucp.worker_get_address(worker, &address, &bytes), "give its address");
  address_.assign(reinterpret_cast<const char*>(address), bytes);
  ucp.worker_release_address(worker, address);
  if (sizeof(Handle) + bytes > TUTTI_NET_MAX_HANDLE_BYTES) {
    throw Failure("UCX's address takes " + std::to_string(bytes) + " bytes. Name fewer devices in UCX_NET_DEVICES");
  }
}

tutti_net_memory_t* Worker::register_memory(void* data, size_t bytes, uint32_t kind) {
  if ((kind & memory_kinds_) == 0) {
    throw Failure("this UCX cannot register memory of kind " + std::to_string(kind) +
                  ". GPU memory needs a UCX with CUDA or ROCm, and is registered by address, not by dma-buf");
  }
  auto memory =
      std::make_unique<tutti_net_memory_t>(tutti_net_memory_t{context(), nullptr, kind != TUTTI_NET_MEMORY_HOST});
  const ucp_mem_map_params_t params{
      .field_mask =
          UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
      .address = data,
      .length = bytes,
      .memory_type = memory->is_on_device ? UCS_MEMORY_TYPE_UNKNOWN : UCS_MEMORY_TYPE_HOST};
  require(ucp.mem_map(context_.get(), &params, &memory->handle), "register " + std::to_string(bytes) + " bytes",
          ". Check `ulimit -l`");
  return memory.release();
}

void Worker::deregister_memory(tutti_net_memory_t* memory) {
  ucp.mem_unmap(context_.get(), memory->handle);
  delete memory;
}

uint32_t Worker::add(Connection& connection) {
  while (!connections_.emplace(next_connection_id_, &connection).second) ++next_connection_id_;
  return next_connection_id_++;
}

bool Worker::arm(const Alarm& alarm) {
  if (progress()) return false;
  if (const ucs_status_t status = ucp.worker_arm(get()); status != UCS_OK) {
    // The attempt may have consumed the event of others who sleep.
    wake_sleepers();
    if (status != UCS_ERR_BUSY) require(status, "prepare to sleep");
    return false;
  }
  if (std::find(alarms_.begin(), alarms_.end(), &alarm) == alarms_.end()) {
    alarm.silence();
    alarms_.push_back(&alarm);
  }
  return true;
}

void Worker::wake_sleepers() {
  for (const Alarm* alarm : alarms_) alarm->ring();
  alarms_.clear();
}

ucs_status_t Worker::on_frame(void* self, const void* header, size_t header_bytes, void* data, size_t bytes,
                              const ucp_am_recv_param_t* details) noexcept {
  MessageFrame frame;
  if (header_bytes == sizeof frame) {
    std::memcpy(&frame, header, sizeof frame);
  } else if (header_bytes == sizeof(Frame)) {
    frame = {};
    std::memcpy(&frame, header, sizeof(Frame));
  } else {
    return UCS_OK;
  }
  const auto& connections = static_cast<Worker*>(self)->connections_;
  const auto found = connections.find(frame.frame.connection_id);
  const Payload payload{bytes ? data : nullptr, bytes, (details->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0};
  return found != connections.end() && found->second->take(frame, payload) ? UCS_INPROGRESS : UCS_OK;
}

}  // namespace tutti::ucx
