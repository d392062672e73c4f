// A refused connection looks the same whether a firewall or the rank's end is behind it. So in a job on several hosts,
// each rank is connected from init on to one rank on another host, its sentry, which the others can ask.
#pragma once

#include <algorithm>

#include "peers/roster.h"

namespace tutti {

// The rank in the same place on the next host. Going from sentry to sentry thus leads to every host.
inline int sentry_of(const Roster& roster, int world_rank) {
  const int host = roster.of(world_rank).host;
  const int next_host = (host + 1) % static_cast<int>(roster.host_names.size());
  auto place = std::ranges::count(roster.ranks.begin(), roster.ranks.begin() + world_rank, host, &RankAddress::host);
  place %= std::ranges::count(roster.ranks, next_host, &RankAddress::host);
  int sentry = 0;
  while (roster.of(sentry).host != next_host || place-- > 0) ++sentry;
  return sentry;
}

}  // namespace tutti
