#include "plan/team.h"

#include <algorithm>

namespace tutti::plan {
namespace {

int leader_of(const Shape& shape, int host, int first_rank) {
  return shape.host_of(first_rank) == host ? first_rank : shape.ranks_on(host).front();
}

void add_host(const Builder& plan, Team& team, int host, int first_rank) {
  const int leader = leader_of(plan.shape, host, first_rank);
  team.add(plan, {leader});
  for (const int rank : plan.shape.ranks_on(host)) {
    if (rank != leader) team.add(plan, {rank});
  }
}

}  // namespace

uint32_t Team::terms(int first, int count) const {
  uint32_t sum = 0;
  for (int i = 0; i < count; ++i) sum += members[(first + i) % size()].terms;
  return sum;
}

std::vector<Run> Team::blocks(const Shape& shape, int first, int count) const {
  std::vector<int> ranks;
  for (int i = 0; i < count; ++i) {
    const int member = rank((first + i) % size());
    const std::span<const int> stood_for = of_hosts ? shape.ranks_on(shape.host_of(member)) : std::span(&member, 1);
    for (const int one : stood_for) ranks.push_back(one);
  }
  std::sort(ranks.begin(), ranks.end());
  std::vector<Run> runs;
  for (const int block : ranks) {
    if (!runs.empty() && runs.back().first + runs.back().count == block) {
      ++runs.back().count;
    } else {
      runs.push_back({block});
    }
  }
  return runs;
}

void Team::add(const Builder& plan, Member member) {
  if (member.rank == plan.rank) me = size();
  members.push_back(member);
}

Team in_rank_order(const Builder& plan) {
  Team team;
  for (int rank = 0; rank < plan.size; ++rank) team.add(plan, {rank});
  return team;
}

Team in_host_order(const Builder& plan, int first_rank) {
  const int hosts = plan.shape.host_count();
  Team team;
  for (int i = 0; i < hosts; ++i) add_host(plan, team, (plan.shape.host_of(first_rank) + i) % hosts, first_rank);
  return team;
}

Team own_host(const Builder& plan, int first_rank) {
  Team team;
  add_host(plan, team, plan.shape.host_of(plan.rank), first_rank);
  return team;
}

Team in_ring_order(const Builder& plan, int first_rank) {
  const int hosts = plan.shape.host_count();
  Team team;
  for (int i = 0; i < hosts; ++i) {
    const std::span<const int> ring = plan.shape.ring_on((plan.shape.host_of(first_rank) + i) % hosts);
    const size_t start = i == 0 ? std::find(ring.begin(), ring.end(), first_rank) - ring.begin() : 0;
    for (size_t hop = 0; hop < ring.size(); ++hop) team.add(plan, {ring[(start + hop) % ring.size()]});
  }
  return team;
}

Team own_ring(const Builder& plan) {
  Team team;
  for (const int rank : plan.shape.ring_on(plan.shape.host_of(plan.rank))) team.add(plan, {rank});
  return team;
}

Team host_leaders(const Builder& plan, int first_rank) {
  const Shape& shape = plan.shape;
  Team team{.of_hosts = true};
  for (int i = 0; i < shape.host_count(); ++i) {
    const int host = (shape.host_of(first_rank) + i) % shape.host_count();
    team.add(plan, {leader_of(shape, host, first_rank), static_cast<uint32_t>(shape.ranks_on(host).size())});
  }
  return team;
}

}  // namespace tutti::plan
