#include "group/group.h"

#include <algorithm>

#include "support/text.h"

namespace tutti {

Group::Group(Groups& owner, Services& services, Membership membership) : owner_(owner), roster_(services.roster) {
  if (membership.rank == TUTTI_NO_RANK) {
    outside_view_ = std::move(membership);
    return;
  }
  for (const int world_rank : membership.world_ranks) {
    if (world_rank == roster_.own_rank) local_rank_ = local_size_;
    if (roster_.is_local(world_rank)) ++local_size_;
  }
  communicator_ = std::make_unique<Communicator>(services, std::move(membership));
}

int Group::to_world_rank(int rank) const {
  const Membership& group = membership();
  if (rank < 0 || rank >= group.size()) {
    fail(TUTTI_ERROR_ARGUMENT, "Group \"{}\" has no rank {}; its ranks are 0 to {}.", group.name, rank,
         group.size() - 1);
  }
  return group.world_rank_of(rank);
}

int Group::from_world_rank(int world_rank) const {
  if (world_rank < 0 || world_rank >= roster_.size()) {
    fail(TUTTI_ERROR_ARGUMENT, "The world has no rank {}; its ranks are 0 to {}.", world_rank, roster_.size() - 1);
  }
  const std::vector<int>& ranks = membership().world_ranks;
  const auto found = std::find(ranks.begin(), ranks.end(), world_rank);
  return found == ranks.end() ? TUTTI_NO_RANK : static_cast<int>(found - ranks.begin());
}

void Group::fail_as_outsider() const {
  fail(TUTTI_ERROR_ARGUMENT,
       "World rank {} is not a member of group \"{}\", which has the world {}. It can only translate ranks.",
       roster_.own_rank, outside_view_.name, format_ranks(outside_view_.world_ranks));
}

}  // namespace tutti
