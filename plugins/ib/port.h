// One usable port, which is one device of net.h. Each has its own verbs context, and so its own events.
// Any thread may call.
#pragma once

#include <atomic>

#include "gid.h"
#include "settings.h"

namespace tutti::ib {

class Port {
 public:
  // Throws the reason for which the port cannot be used.
  Port(ibv_device* device, int number, const Settings& settings);

  const std::string& name() const { return name_; }
  uint8_t number() const { return number_; }
  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }
  const ibv_port_attr& attributes() const { return attributes_; }
  const Gid& gid() const { return gid_; }
  ibv_mtu mtu() const { return mtu_; }
  tutti_net_properties_t properties() const;

  // Reads the pending events, and gives how often the port has gone down or its adapter has failed.
  unsigned count_faults();

  // Throws "<port>: cannot <action>: <cause>" unless `error` is 0.
  void check(int error, const char* action) const;
  // The same for calls that give NULL and set errno.
  template <typename T>
  Owned<T> own(T* made, const char* action) const {
    if (!made) check(errno != 0 ? errno : EIO, action);
    return Owned<T>(made);
  }

 private:
  uint32_t find_memory_kinds() const;

  std::string name_, pci_path_;
  uint8_t number_;
  Owned<ibv_context> context_;
  Owned<ibv_pd> domain_;
  ibv_port_attr attributes_{};
  Gid gid_{};
  ibv_mtu mtu_;
  uint32_t memory_kinds_;
  std::atomic<unsigned> faults_ = 0;
};

using Ports = std::vector<std::unique_ptr<Port>>;

// Logs each choice. Where no port is usable, throws every port's reason.
Ports open_ports(const tutti_net_host_t& host, const Settings& settings);

}  // namespace tutti::ib
