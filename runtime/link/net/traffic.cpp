#include "link/net/traffic.h"

#include <algorithm>
#include <span>

namespace tutti::net {
namespace {

// A host with more interfaces than a set has bits misses some failovers.
uint64_t set_of(size_t place) { return place < 64 ? uint64_t{1} << place : 0; }

}  // namespace

void PeerTraffic::update(uint32_t connection, const ConnectionTraffic& traffic, const std::string& device) {
  const tutti_net_traffic_t whole{device.c_str(), traffic.sent_bytes, traffic.received_bytes};
  const auto rails = traffic.rail_count == 0 ? std::span(&whole, 1)
                                             : std::span(traffic.rails.data(), static_cast<size_t>(traffic.rail_count));
  const bool is_new = connection != connection_;
  if (is_new) before_ = totals_;
  uint64_t all_received = 0;
  for (const tutti_net_traffic_t& rail : rails) all_received += rail.received_bytes;

  std::vector<Traffic> totals = before_;
  uint64_t in_use = 0;
  for (const tutti_net_traffic_t& rail : rails) {
    auto total = std::ranges::find(totals, rail.name, &Traffic::interface);
    if (total == totals.end()) total = totals.insert(total, {world_rank_, is_for_gpu_, rail.name});
    in_use |= set_of(static_cast<size_t>(total - totals.begin()));
    total->sent_bytes += rail.sent_bytes;
    total->received_bytes += rail.received_bytes;
    total->resent_bytes += rail.resent_bytes + (&rail == rails.data() ? traffic.resent_bytes : 0);
    total->bytes_of_all_rails += all_received;
    total->timed_bytes += traffic.timed_bytes;
    total->time += traffic.time;
  }
  // A plugin's figures may be estimates, such as TCP's resent segments times their present size.
  for (size_t place = 0; place < std::min(totals.size(), totals_.size()); ++place) {
    for (const auto count : {&Traffic::sent_bytes, &Traffic::received_bytes, &Traffic::resent_bytes})
      totals[place].*count = std::max(totals[place].*count, totals_[place].*count);
  }
  // Leaving a stand-in for the usual way again is no failover.
  for (size_t place = 0; is_new && place < before_.size(); ++place) {
    if ((in_use_ & used_at_first_ & ~in_use & set_of(place)) != 0) totals[place].failovers = ++before_[place].failovers;
  }
  if (used_at_first_ == 0) used_at_first_ = in_use;
  in_use_ = in_use;
  connection_ = connection;
  totals_ = std::move(totals);
}

}  // namespace tutti::net
