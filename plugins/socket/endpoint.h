// One rank's instance of the plugin: its settings, a listener for each local address on which it accepts, and what it
// has learnt of its rails. Only listen, connect, accept, review and disconnect come here, and they never overlap.
#pragma once

#include <map>
#include <optional>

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

 private:
  const tutti_net_host_t& host_;
  PortRange ports_;
  uint32_t streams_ = 0;  // 0: by the interface's speed.
  std::map<std::string, Local> locals_;
  std::vector<Local*> offered_;
  std::map<std::string, Rail> rails_;
};

}  // namespace tutti::tcp
