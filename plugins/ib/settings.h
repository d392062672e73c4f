// The TUTTI_IB_* settings, read once for an endpoint. A bad value is thrown.
//
// An entry of TUTTI_IB_HCA is name[:port[:rail[:plane]]], where an empty port stands for all, and a leading ^= excludes
// exact names. The MTU is rounded down to a power of two. The traffic class and service level are 0 by default.
// Soft-RoCE takes the default retry count, 7, as endless.
#pragma once

#include <tutti/net.h>

#include <optional>
#include <vector>

#include "support.h"

namespace tutti::ib {

// TUTTI_IB_HCA.
class PortFilter {
 public:
  explicit PortFilter(const std::string& text);
  bool admits(const std::string& adapter, int port) const;
  // Where the port's entry names one. It equals no rail that comes from a place on the bus.
  std::optional<uint32_t> rail_of(const std::string& adapter, int port) const;

 private:
  struct Entry {
    std::string name;
    std::optional<int> port, rail, plane;
  };
  static Entry parse_entry(const std::string& text);
  const Entry* find(const std::string& adapter, int port) const;

  bool excludes_ = false;
  bool is_exact_ = false;
  std::vector<Entry> entries_;
};

struct Settings {
  explicit Settings(const tutti_net_host_t& host);

  PortFilter filter;
  std::optional<int> gid_index;
  ibv_mtu most_mtu;
  uint8_t traffic_class, service_level, timeout, retry_count, queue_pairs;
  Crossing crossing;
};

inline int bytes_of(ibv_mtu mtu) { return 128 << mtu; }

}  // namespace tutti::ib
