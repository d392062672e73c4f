// What the connections to one peer have carried, for each interface or adapter. Their owner's lock guards all of this.
#pragma once

#include <tutti/net.h>

#include <array>
#include <string>
#include <vector>

#include "support/clock.h"

namespace tutti::net {

// Of one connection. It needs no memory.
struct ConnectionTraffic {
  static constexpr int most_rails = 16;

  int rail_count = 0;  // As the plugin has last told.
  std::array<tutti_net_traffic_t, most_rails> rails{};

  // The runtime's own count, of payloads.
  uint64_t sent_bytes = 0;
  uint64_t received_bytes = 0;
  uint64_t resent_bytes = 0;
  // Of the received ones, those whose time on the link is known.
  uint64_t timed_bytes = 0;
  Duration time{};
};

struct Traffic {
  int world_rank = 0;
  bool is_for_gpu = false;
  std::string interface;
  uint64_t sent_bytes = 0;
  uint64_t received_bytes = 0;
  uint64_t resent_bytes = 0;
  uint64_t failovers = 0;
  // Those of the whole connections that this interface was part of.
  uint64_t bytes_of_all_rails = 0;
  uint64_t timed_bytes = 0;
  Duration time{};
};

// Over one connection after another.
class PeerTraffic {
 public:
  PeerTraffic(int world_rank, bool is_for_gpu) : world_rank_(world_rank), is_for_gpu_(is_for_gpu) {}

  // Each connection's last state must be shown before the next one's first. `device` carries what the plugin does not
  // count itself. If this throws, it can be repeated.
  void update(uint32_t connection, const ConnectionTraffic& traffic, const std::string& device);
  // An interface keeps its place.
  const std::vector<Traffic>& totals() const { return totals_; }

 private:
  const int world_rank_;
  const bool is_for_gpu_;
  uint32_t connection_ = 0;
  std::vector<Traffic> totals_;
  std::vector<Traffic> before_;  // The totals when this connection began.
  // Sets of places in the totals.
  uint64_t in_use_ = 0;
  uint64_t used_at_first_ = 0;
};

}  // namespace tutti::net
