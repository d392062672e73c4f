// One rank's instance of the plugin: its settings, a listener for each local address on which it accepts, and what it
// has learnt of its rails. Only listen, connect, accept, review and disconnect come here, and they never overlap.
#pragma once

#include <map>
#include <optional>

#include "budget.h"
#include "inquiry.h"
#include "listener.h"
#include "rail.h"

namespace tutti::tcp {

class Endpoint {
 public:
  struct Local {
    Address address;
    Interface interface;
    std::optional<Listener> listener;
  };

  explicit Endpoint(const tutti_net_host_t& host);

  Local& local(const char* ip);
  void offer(const char* ip) { offered_.push_back(&local(ip)); }
  // Those that a connection may use if the peer is known to reach `known`, which is among them. Best first.
  std::vector<Local*> locals_beside(Local& known) const;
  Rail& rail(const std::optional<Address>& local, const Address& remote);
  Listener& listener(Local& local);
  uint32_t streams(const Local& local) const;
  const tutti_net_host_t& host() const { return host_; }
  DescriptorBudget& budget() { return budget_; }
  Inquiry& inquiry(const std::string& peer_name) { return inquiries_[peer_name]; }

  const Interface& interface_under(const Descriptor& socket);
  // For each new connection. Warns once of each interface that has carried one and is now down.
  void check_interfaces(const Bundle& bundle);

 private:
  const tutti_net_host_t& host_;
  PortRange ports_;
  uint32_t streams_ = 0;  // 0: by the interface's speed.
  std::map<std::string, Local> locals_;
  std::vector<Local*> offered_;
  std::map<std::string, Rail> rails_;
  std::map<std::string, Inquiry> inquiries_;
  std::map<std::string, bool> was_warned_of_;  // For each interface that has carried a connection.
  DescriptorBudget budget_;
};

}  // namespace tutti::tcp
