// A refused connection looks the same whether a firewall or the rank's end is behind it. So in a job on several hosts,
// each rank is connected from init on to one rank on another host, its sentry, which the others can ask.
#pragma once

#include <algorithm>

#include "peers/roster.h"

namespace tutti {

// The rank in the same place on the next host (1) or the previous one (-1).
inline int counterpart_of(const Roster& roster, int world_rank, int direction) {
  const int host = roster.of(world_rank).host, hosts = static_cast<int>(roster.host_names.size());
  const int other_host = (host + direction + hosts) % hosts;
  auto place = std::ranges::count(roster.ranks.begin(), roster.ranks.begin() + world_rank, host, &RankAddress::host);
  place %= std::ranges::count(roster.ranks, other_host, &RankAddress::host);
  int counterpart = 0;
  while (roster.of(counterpart).host != other_host || place-- > 0) ++counterpart;
  return counterpart;
}

// Going from sentry to sentry leads to every host.
inline int sentry_of(const Roster& roster, int world_rank) { return counterpart_of(roster, world_rank, 1); }
// It has that rank as its sentry, unless its host has fewer ranks.
inline int ward_of(const Roster& roster, int world_rank) { return counterpart_of(roster, world_rank, -1); }

}  // namespace tutti
