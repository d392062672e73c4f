#include "collective.h"

namespace tutti::bench {

bool Collective::has_blocks() const {
  return pattern == Pattern::all_gather || pattern == Pattern::reduce_scatter || pattern == Pattern::all_to_all ||
         pattern == Pattern::gather || pattern == Pattern::scatter;
}

double Collective::bus_factor(int ranks) const {
  const double others_share = (ranks - 1.0) / ranks;
  if (pattern == Pattern::all_reduce) return 2 * others_share;
  return has_blocks() ? others_share : 1;
}

std::span<const Collective> all_collectives() {
  static constexpr Collective all_collectives[] = {
      {"all_reduce", Pattern::all_reduce},
      {"reduce", Pattern::reduce},
      {"broadcast", Pattern::broadcast},
      {"all_gather", Pattern::all_gather},
      {"reduce_scatter", Pattern::reduce_scatter},
      {"all_to_all", Pattern::all_to_all},
      {"gather", Pattern::gather},
      {"scatter", Pattern::scatter},
      {"all_gather_v", Pattern::all_gather, true},
      {"reduce_scatter_v", Pattern::reduce_scatter, true},
      {"all_to_all_v", Pattern::all_to_all, true},
      {"gather_v", Pattern::gather, true},
      {"scatter_v", Pattern::scatter, true},
      {"sendrecv", Pattern::send_recv},
      {"barrier", Pattern::barrier},
      {"scan", Pattern::scan},
      {"exclusive_scan", Pattern::exclusive_scan},
      {"exchange", Pattern::exchange},
  };
  return all_collectives;
}

}  // namespace tutti::bench
