// A rank's counters as a flat list, in which programs and Prometheus get them. Plain data.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <tuple>

namespace tutti {

enum class Metric : uint8_t {
  calls,
  call_bytes,
  call_seconds,
  peer_wait_seconds,
  sent_bytes,
  received_bytes,
  resent_bytes,
  failovers,
  send_rate,
  count,
};

struct MetricInfo {
  const char* name;
  const char* help;
  bool is_in_nanoseconds = false;
  bool only_grows = true;
};

inline constexpr std::array<MetricInfo, static_cast<size_t>(Metric::count)> metric_table{{
    {"calls", "Calls begun."},
    {"call_bytes", "Bytes in the larger buffer of each call."},
    {"call_seconds", "Time in calls, with the waiting.", true},
    {"peer_wait_seconds", "Time spent waiting for a peer.", true},
    {"interface_sent_bytes", "Bytes sent through an interface or adapter."},
    {"interface_received_bytes", "Bytes received through an interface or adapter."},
    {"interface_resent_bytes", "Bytes that were lost and sent again."},
    {"interface_failovers", "Connections that had to leave an interface or adapter."},
    {"interface_sent_bytes_per_second", "The rate of sending in the past 10 s.", false, false},
}};

// It has a group and a call, a peer, or an interface.
struct Counter {
  Metric metric = Metric::calls;
  uint64_t amount = 0;
  std::string group;
  std::string call;
  int peer = -1;  // In the world.
  std::string interface;

  static auto fields(auto& self) {
    return std::tie(self.metric, self.amount, self.group, self.call, self.peer, self.interface);
  }
  // Also of one that came from a peer.
  const MetricInfo& info() const { return metric_table[static_cast<size_t>(metric) % metric_table.size()]; }
  double value() const { return static_cast<double>(amount) / (info().is_in_nanoseconds ? 1e9 : 1); }
};

}  // namespace tutti
