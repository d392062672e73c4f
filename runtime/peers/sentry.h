// A refused connection looks the same whether a firewall or the rank's end is behind it. So in a job on several hosts,
// each rank is connected from init on to one rank on another host, its sentry, which the others can ask.
//
// Ranks that have never talked to it have no lifeline, so they ask its sentry and its ward. If its sentry has gone,
// they also ask a rank on its host that they are connected to. The answer fails calls, but is no proof in a shrink.
//
// Where those who could answer are stopped or cut off, a death is named only after patience_with_refusals. Where the
// ranks on both neighbouring hosts have gone, nobody may be left to ask. A refused first connection then fails calls at
// once, unless another connection is being replaced.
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
