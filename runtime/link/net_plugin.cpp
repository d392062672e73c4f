#include "link/net_plugin.h"

#include <algorithm>
#include <cstddef>

#include "support/module.h"
#include "support/text.h"

namespace tutti::net {
namespace {

constexpr const char* file_prefix = "libtutti-net-";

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

const tutti_net_v1_t* load(const std::string& name, const Settings& settings) {
  const std::vector<std::string> folders = split(settings.text("TUTTI_PLUGIN_PATH"), ':');
  const bool is_file = name.find('/') != std::string::npos || name.ends_with(".so");
  const Module module = Module::find(is_file ? name : file_prefix + name + ".so", folders);
  if (!module) {
    const std::vector<std::string> present = list_modules(file_prefix, folders);
    fail(TUTTI_ERROR_NETWORK, "Cannot load the network plugin \"{}\": {}. The plugins here are: {}.", name,
         module.problem(), present.empty() ? "none" : join(present));
  }
  const auto* api = static_cast<const tutti_net_v1_t*>(module.symbol("tutti_net_v1"));
  if (api == nullptr)
    fail(TUTTI_ERROR_NETWORK, "{} lacks the symbol tutti_net_v1, so it is no Tutti plugin.", module.path());
  if (api->abi_version != TUTTI_NET_ABI_VERSION || api->struct_size < sizeof *api) {
    fail(TUTTI_ERROR_NETWORK,
         "{} has ABI version {} with a table of {} bytes, but Tutti needs version {} with {}. Rebuild it.",
         module.path(), api->abi_version, api->struct_size, TUTTI_NET_ABI_VERSION, sizeof *api);
  }
  if (const char* member = first_missing_member(*api)) {
    fail(TUTTI_ERROR_NETWORK, "{} leaves `{}` null in its table, and net.h requires it.", module.path(), member);
  }
  return api;
}

}  // namespace

std::vector<std::string> plugin_candidates(const Settings& settings) {
  if (const char* named = settings.find("TUTTI_NET_PLUGIN")) return {named};
  return {"ib", "ucx", "socket"};
}

Plugin::Plugin(const std::string& name, const Settings& settings, const Log& log)
    : settings_(settings), log_(log), api_(load(name, settings)) {
  host_.user = this;
  host_.log = [](void* user, tutti_net_log_level_t level, const char* message) {
    const Plugin& self = *static_cast<Plugin*>(user);
    self.log_.write(static_cast<Level>(level), Subsystem::net, "{}: {}", self.api_->name, message);
  };
  host_.setting = [](void* user, const char* setting) { return static_cast<Plugin*>(user)->settings_.find(setting); };
  if (api_->open(&host_, &endpoint_) != TUTTI_NET_OK) throw last_error();
  try {
    read_devices();
  } catch (...) {
    api_->close(endpoint_);
    throw;
  }
}

void Plugin::read_devices() {
  devices_.resize(static_cast<size_t>(std::max(api_->device_count(endpoint_), 0)));
  if (devices_.empty()) fail(TUTTI_ERROR_NETWORK, "The {} plugin found no device.", api_->name);
  for (size_t i = 0; i < devices_.size(); ++i) {
    if (api_->properties(endpoint_, static_cast<int>(i), &devices_[i]) != TUTTI_NET_OK) throw last_error();
  }
}

Error Plugin::last_error() const {
  const char* reason = api_->last_error();
  std::string_view sentence = reason == nullptr ? "it gave no reason" : reason;
  if (sentence.ends_with('.')) sentence.remove_suffix(1);
  return {TUTTI_ERROR_NETWORK, fmt::format("the {} plugin says: {}.", api_->name, sentence)};
}

}  // namespace tutti::net
