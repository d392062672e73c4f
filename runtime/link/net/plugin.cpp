#include "link/net/plugin.h"

#include <algorithm>
#include <cstddef>

#include "link/net/encrypted_endpoint.h"
#include "support/module.h"
#include "support/quiet_writes.h"
#include "support/system_files.h"
#include "support/text.h"

namespace tutti::net {
namespace {

constexpr const char* file_prefix = "libtutti-net-";
constexpr const char* nccl_prefix = "libnccl-net-";
constexpr const char* nccl_adapter = "libtutti-nccl-adapter.so";
constexpr std::string_view nccl_file_setting = "TUTTI_NCCL_PLUGIN_FILE";

// The NCCL plugin that this thread loaded last, for the adapter to ask for in its open.
thread_local std::string nccl_file;

// Empty where the choice is left to Tutti. `none` is NCCL's word for using no outside plugin.
std::vector<std::string> named_plugins(const Settings& settings) {
  std::vector<std::string> names;
  for (const std::string& name : split(settings.text("TUTTI_NET_PLUGIN"), ',')) {
    if (name != "none" && std::find(names.begin(), names.end(), name) == names.end()) names.push_back(name);
  }
  return names;
}

std::vector<std::string> plugin_folders(const Settings& settings) {
  return split(settings.text("TUTTI_PLUGIN_PATH"), ':');
}

// What a user who named the wrong plugin needs to know. Empty where none was named.
std::string alternatives(const Settings& settings) {
  const std::vector<std::string> named = named_plugins(settings);
  if (named.empty()) return {};
  std::vector<std::string> present = list_modules(file_prefix, plugin_folders(settings));
  for (const std::string& name : list_modules(nccl_prefix, plugin_folders(settings)))
    present.push_back(name + " (NCCL)");
  return fmt::format(" TUTTI_NET_PLUGIN or NCCL_NET_PLUGIN names {}{}. The plugins here are: {}.", join(named),
                     named.size() > 1 ? "; TUTTI_DEBUG=info says why each failed" : "",
                     present.empty() ? "none" : join(present));
}

// Without RDMA hardware UCX has only TCP, and merely loading it hooks the process's memory calls.
void require_rdma_hardware() {
  if (!has_rdma_hardware()) {
    fail(TUTTI_ERROR_NETWORK, "{} lists no RDMA hardware. Set TUTTI_NET_PLUGIN=ucx to use UCX without it.",
         rdma_folder);
  }
}

Module find_module(const std::string& name, const std::vector<std::string>& folders) {
  const bool is_file = name.find('/') != std::string::npos || name.ends_with(".so");
  Module module = Module::find(is_file ? name : file_prefix + name + ".so", folders);
  std::string problem = module.problem();
  if (!is_file && !module.exists()) {
    module = Module::find(nccl_prefix + name + ".so", folders);
    problem += ", and " + module.problem();
  }
  if (!module) fail(TUTTI_ERROR_NETWORK, "Cannot load the network plugin \"{}\": {}.", name, problem);
  return module;
}

// Of any version, so that the adapter can say which ones it takes.
bool has_nccl_table(const Module& module) {
  for (int version = 1; version < 100; ++version) {
    if (module.symbol(fmt::format("ncclNetPlugin_v{}", version).c_str()) != nullptr) return true;
  }
  return false;
}

const char* first_missing_member(const tutti_net_v1_t& api) {
  const std::pair<const char*, bool> members[] = {
      {"name", api.name != nullptr},
      {"last_error", api.last_error != nullptr},
      {"open", api.open != nullptr},
      {"close", api.close != nullptr},
      {"device_count", api.device_count != nullptr},
      {"properties", api.properties != nullptr},
      {"listen", api.listen != nullptr},
      {"connect", api.connect != nullptr},
      {"accept", api.accept != nullptr},
      {"disconnect", api.disconnect != nullptr},
      {"deregister_memory", api.register_memory == nullptr || api.deregister_memory != nullptr},
      {"isend", api.isend != nullptr},
      {"probe", api.probe != nullptr},
      {"irecv", api.irecv != nullptr},
      {"release", api.release != nullptr},
      {"test", api.test != nullptr},
  };
  for (const auto& [name, present] : members) {
    if (!present) return name;
  }
  return nullptr;
}

const tutti_net_v1_t* table_of(const Module& module) {
  const auto* api = static_cast<const tutti_net_v1_t*>(module.symbol("tutti_net_v1"));
  if (api == nullptr) {
    fail(TUTTI_ERROR_NETWORK, "{} lacks the symbol tutti_net_v1, and has no ncclNetPlugin table either.",
         module.path());
  }
  constexpr size_t least_bytes = offsetof(tutti_net_v1_t, listen_for_gpu);
  if (api->abi_version != TUTTI_NET_ABI_VERSION || api->struct_size < least_bytes) {
    fail(TUTTI_ERROR_NETWORK,
         "{} has ABI version {} with a table of {} bytes, but Tutti needs version {} with {}. Rebuild it.",
         module.path(), api->abi_version, api->struct_size, TUTTI_NET_ABI_VERSION, least_bytes);
  }
  if (const char* member = first_missing_member(*api)) {
    fail(TUTTI_ERROR_NETWORK, "{} leaves `{}` null in its table, and net.h requires it.", module.path(), member);
  }
  return api;
}

const tutti_net_v1_t* table_or_adapter(const Module& module, const std::vector<std::string>& folders) {
  nccl_file.clear();
  if (module.symbol("tutti_net_v1") != nullptr || !has_nccl_table(module)) return table_of(module);
  const Module adapter = Module::find(nccl_adapter, folders);
  if (!adapter) {
    fail(TUTTI_ERROR_NETWORK, "{} is an NCCL plugin, and the adapter for those does not load: {}.", module.path(),
         adapter.problem());
  }
  nccl_file = module.path();
  return table_of(adapter);
}

}  // namespace

// It depends on a job-wide setting alone: all ranks must try the same plugins in the same order.
std::vector<std::string> plugin_candidates(const Settings& settings) {
  std::vector<std::string> names = named_plugins(settings);
  if (names.empty()) names = {"ib", "ucx", "socket"};
  return names;
}

Plugin::Plugin(const std::string& name, const Settings& settings, const Log& log) : settings_(settings), log_(log) {
  host_.user = this;
  host_.log = [](void* user, tutti_net_log_level_t level, const char* message) {
    const Plugin& self = *static_cast<Plugin*>(user);
    self.log_.write(static_cast<Level>(level), Subsystem::net, "{}: {}", self.name_, message);
  };
  host_.setting = [](void* user, const char* setting) {
    if (setting == nccl_file_setting) return nccl_file.empty() ? nullptr : nccl_file.c_str();
    return static_cast<Plugin*>(user)->settings_.find(setting);
  };
  // The libraries behind a plugin open devices, and size files of shared memory.
  reserve_standard_descriptors();
  const QuietWrites quiet;
  std::string origin;
  try {
    if (name == "ucx" && named_plugins(settings).empty()) require_rdma_hardware();
    const std::vector<std::string> folders = plugin_folders(settings);
    const Module module = find_module(name, folders);
    api_ = table_or_adapter(module, folders);
    name_ = api_->name;
    origin = fmt::format(" It was loaded from {}.", module.path());
    if (api_->open(&host_, &endpoint_) != TUTTI_NET_OK) throw last_error();
    try {
      read_devices();
    } catch (...) {
      api_->close(endpoint_);
      throw;
    }
  } catch (const Error& error) {
    fail(error.code(), "{}{}{}", error.what(), origin, alternatives(settings));
  }
}

void Plugin::encrypt_with(const Secret& secret) {
  const OpenEndpoint encrypted = encrypt_endpoint({api_, endpoint_}, secret);
  api_ = encrypted.api;
  endpoint_ = encrypted.endpoint;
  is_encrypted_ = true;
  read_devices();
}

bool Plugin::has_found_damage() const noexcept { return tells_of_damage(api_->last_error()); }

void Plugin::read_devices() {
  regular_devices_ = static_cast<size_t>(std::max(api_->device_count(endpoint_), 0));
  if (regular_devices_ == 0) fail(TUTTI_ERROR_NETWORK, "The {} plugin found no device.", api_->name);
  const int spares = has_spares(*api_) ? std::max(api_->spare_count(endpoint_), 0) : 0;
  devices_.resize(regular_devices_ + static_cast<size_t>(spares));
  for (size_t i = 0; i < devices_.size(); ++i) {
    if (api_->properties(endpoint_, static_cast<int>(i), &devices_[i]) != TUTTI_NET_OK) throw last_error();
  }
}

std::string Plugin::name_of(int device) const {
  const char* name = devices_[static_cast<size_t>(device)].name;
  return name == nullptr ? std::to_string(device) : name;
}

Error Plugin::last_error() const noexcept try {
  const char* reason = api_->last_error();
  std::string_view sentence = reason == nullptr ? "it gave no reason" : reason;
  if (sentence.ends_with('.')) sentence.remove_suffix(1);
  return {TUTTI_ERROR_NETWORK, fmt::format("the {} plugin says: {}.", api_->name, sentence)};
} catch (const std::bad_alloc&) {
  return out_of_memory();
}

}  // namespace tutti::net
