// A loaded network plugin, with this rank's endpoint open.
#pragma once

#include <tutti/net.h>

#include <span>
#include <string>
#include <vector>

#include "support/log.h"
#include "support/secret.h"
#include "support/settings.h"

namespace tutti::net {

// The plugins to try, best first: the one that the settings name, or else the defaults.
std::vector<std::string> plugin_candidates(const Settings& settings);

// An older table ends before offer_addresses and review, before spare_count, or before traffic.
inline bool has_rail_members(const tutti_net_v1_t& api) { return api.struct_size > offsetof(tutti_net_v1_t, review); }
inline bool has_spares(const tutti_net_v1_t& api) {
  return api.struct_size > offsetof(tutti_net_v1_t, spare_count) && api.spare_count != nullptr;
}
inline bool counts_traffic(const tutti_net_v1_t& api) {
  return api.struct_size > offsetof(tutti_net_v1_t, traffic) && api.traffic != nullptr;
}

class Plugin {
 public:
  // `name` is a suffix or a path. Throws with the paths tried, or with the plugin's own reason.
  Plugin(const std::string& name, const Settings& settings, const Log& log);
  ~Plugin() { api_->close(endpoint_); }
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;

  // Before any connection is made. The table, the endpoint and the devices are then those of encrypt_endpoint.
  void encrypt_with(const Secret& secret);

  const tutti_net_v1_t& api() const { return *api_; }
  // An older table ends before listen_for_gpu and register_for_gpu.
  bool has_gpu_members() const { return api_->struct_size > offsetof(tutti_net_v1_t, register_for_gpu); }
  bool is_encrypted() const { return is_encrypted_; }
  tutti_net_endpoint_t* endpoint() const { return endpoint_; }
  std::span<const tutti_net_properties_t> devices() const { return {devices_.data(), regular_devices_}; }
  std::span<const tutti_net_properties_t> devices_with_spares() const { return devices_; }
  std::string name_of(int device) const;
  // What last went wrong on this thread, with the plugin's name.
  Error last_error() const noexcept;
  // Whether that was an encrypted message which had changed.
  bool has_found_damage() const noexcept;

 private:
  void read_devices();

  const Settings& settings_;
  const Log& log_;
  const tutti_net_v1_t* api_;
  const char* name_ = "";  // For the plugin's own threads, which may log while `api_` changes.
  tutti_net_host_t host_;
  tutti_net_endpoint_t* endpoint_ = nullptr;
  std::vector<tutti_net_properties_t> devices_;
  size_t regular_devices_ = 0;
  bool is_encrypted_ = false;
};

}  // namespace tutti::net
