// One rank's instance of the plugin: its settings, and a listener for each local address on which it accepts.
// Only listen, connect, accept and disconnect come here, and they never overlap.
#pragma once

#include <map>
#include <optional>

#include "listener.h"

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
  Listener& listener(Local& local);
  uint32_t streams(const Local& local) const;
  const tutti_net_host_t& host() const { return host_; }

 private:
  const tutti_net_host_t& host_;
  PortRange ports_;
  uint32_t streams_ = 0;  // 0: by the interface's speed.
  std::map<std::string, Local> locals_;
};

}  // namespace tutti::tcp
