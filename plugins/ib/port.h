// One usable port, which is one device of net.h. Each has its own verbs context, and so its own events.
// Any thread may call.
#pragma once

#include <atomic>

#include "gid.h"
#include "settings.h"

namespace tutti::ib {

// The last event that ended one of a rail's queues.
using QueueFault = std::atomic<std::optional<ibv_event_type>>;

class Port {
 public:
  // Throws the reason for which the port cannot be used.
  Port(ibv_device* device, int number, uint32_t rail, const Settings& settings);

  const std::string& name() const { return name_; }
  uint8_t number() const { return number_; }
  ibv_context* context() const { return context_.get(); }
  ibv_pd* domain() const { return domain_.get(); }
  const ibv_port_attr& attributes() const { return attributes_; }
  const Gid& gid() const { return gid_; }
  uint8_t subnet_bits() const { return subnet_bits_; }
  // The same for ports in the same place of equal hosts.
  uint32_t rail() const { return rail_; }
  ibv_mtu mtu() const { return mtu_; }
  tutti_net_properties_t properties() const;
  // On the same kind of fabric, and as fast.
  bool is_as_good_as(const Port& nearest) const;
  // Whether a GPU whose port is `nearest` may use this one too. A management port may not, but a degraded link may.
  bool can_stand_in_for(const Port& nearest) const;

  // Reads the pending events. One that ends a queue goes to the QueueFault that is its context, if it has one.
  void read_events();
  unsigned times_down() const { return times_down_.load(std::memory_order_relaxed); }
  bool is_down() const { return is_down_.load(std::memory_order_relaxed); }
  bool has_failed() const { return has_failed_.load(std::memory_order_relaxed); }
  bool is_active() const;
  // Throws if it has failed.
  void require_adapter() const;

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
  uint8_t number_, subnet_bits_ = 0;
  uint32_t rail_;
  std::pair<uint32_t, uint32_t> model_;  // The vendor and the part.
  uint64_t megabits_per_second_ = 0;
  Owned<ibv_context> context_;
  Owned<ibv_pd> domain_;
  ibv_port_attr attributes_{};
  Gid gid_{};
  ibv_mtu mtu_;
  uint32_t memory_kinds_;
  // Relaxed, as is a QueueFault: they publish nothing else.
  std::atomic<unsigned> times_down_ = 0;
  std::atomic<bool> is_down_ = false, has_failed_ = false;
};

using Ports = std::vector<std::unique_ptr<Port>>;

// Throws unless there is such a device.
Port& port_at(const Ports& ports, int device);

// Logs each choice. Where no port is usable, throws every port's reason.
Ports open_ports(const tutti_net_host_t& host, const Settings& settings);

}  // namespace tutti::ib
