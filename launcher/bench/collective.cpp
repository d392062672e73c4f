#include "collective.h"

namespace tutti::bench {

bool Collective::has_blocks() const {
  return pattern == Pattern::kAllGather || pattern == Pattern::kReduceScatter || pattern == Pattern::kAllToAll ||
         pattern == Pattern::kGather || pattern == Pattern::kScatter;
}

double Collective::bus_factor(int ranks) const {
  const double others_share = (ranks - 1.0) / ranks;
  if (pattern == Pattern::kAllReduce) return 2 * others_share;
  return has_blocks() ? others_share : 1;
}

std::span<const Collective> all_collectives() {
  static constexpr Collective kCollectives[] = {
      {"all_reduce", Pattern::kAllReduce},
      {"reduce", Pattern::kReduce},
      {"broadcast", Pattern::kBroadcast},
      {"all_gather", Pattern::kAllGather},
      {"reduce_scatter", Pattern::kReduceScatter},
      {"all_to_all", Pattern::kAllToAll},
      {"gather", Pattern::kGather},
      {"scatter", Pattern::kScatter},
      {"all_gather_v", Pattern::kAllGather, true},
      {"reduce_scatter_v", Pattern::kReduceScatter, true},
      {"all_to_all_v", Pattern::kAllToAll, true},
      {"gather_v", Pattern::kGather, true},
      {"scatter_v", Pattern::kScatter, true},
      {"sendrecv", Pattern::kSendRecv},
      {"barrier", Pattern::kBarrier},
  };
  return kCollectives;
}

}  // namespace tutti::bench
