// A ring within each host gives each of its ranks a share, and the holders of the same share form a ring across hosts.
// There are as many such rails as the emptiest host has ranks. On fuller hosts the ranks beyond that number leave
// their input with a rank that has a rail.
//
// two_level_bruck crosses the hosts in logarithmic rounds instead. Either way a host's link carries 2(H-1)/H of the
// buffer in each direction, the least that H hosts can do with, however many ranks each has.
#include <algorithm>

#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

// The holders of the rails on one host. Local rank i works through rail i % rails.
Team rail_holders(const Team& host, int rails) {
  const auto ranks_before = [=, ranks = host.size()](int rail) {
    return ranks / rails * rail + std::min(rail, ranks % rails);
  };
  return {rails, host.me, host.rank, ranks_before};
}

void ring_all_reduce(Builder& plan, const Team& team, Buffer source, int first_chunk) {
  ring_reduce_shares(plan, team, source, {first_chunk});
  ring_spread_shares(plan, team, {first_chunk});
}

void estimate_by_ring(Estimate& cost) {
  const double rails = estimate_around_rails(cost), hosts = cost.hosts;
  cost.keeps_its_flows();
  cost.add({.times = 2 * (hosts - 1), .reduced = 0.5, .remote = 1, .sharers = rails, .ranks = rails * hosts});
}

void estimate_by_bruck(Estimate& cost) { estimate_bruck_all_reduce(cost, true, estimate_around_rails(cost)); }

constexpr Recipe by_ring[] = {
    {Collective::all_reduce, [](Builder& plan) { all_reduce_on_rails(plan, ring_all_reduce); }, estimate_by_ring},
};
constexpr Recipe by_bruck[] = {
    {Collective::all_reduce, [](Builder& plan) { all_reduce_on_rails(plan, bruck_all_reduce); }, estimate_by_bruck},
};

}  // namespace

Team along_rail(const Builder& plan, int rail) {
  const Shape& shape = plan.shape;
  return {shape.host_count(), shape.host_of(plan.rank), [&shape, rail](int host) { return shape.ring_on(host)[rail]; },
          [&shape](int host) { return shape.ranks_before(host); }};
}

void all_reduce_on_rails(Builder& plan, AllReduceStage across_hosts) {
  const int rails = plan.shape.fewest_on_a_host(), hosts = plan.shape.host_count();
  const Team host = own_ring(plan);
  const Run all{0, rails * hosts};
  plan.cut_into(all.count);
  if (host.me >= rails) {
    plan.send(host.rank(host.me % rails), input(0), all);
    plan.end_round();
    return plan.recv(host.rank(host.me % rails), output(0), all);
  }
  Operand sums{input(0)};
  for (int i = host.me + rails; i < host.size(); i += rails) {
    plan.recv_reduce(host.rank(i), 1, sums, output(0), all);
    plan.end_round();
    sums = {output(0), sums.terms + 1};
  }
  const Team within = rail_holders(host, rails);
  const Run rail_share{0, hosts};
  const Buffer host_sums = ring_reduce_shares(plan, within, sums.chunk.buffer, rail_share);
  across_hosts(plan, along_rail(plan, host.me), host_sums, host.me * hosts);
  ring_spread_shares(plan, within, rail_share);
  for (int i = host.me + rails; i < host.size(); i += rails) plan.send(host.rank(i), output(0), all);
}

int estimate_around_rails(Estimate& cost, double scratch_chunks) {
  const int rails = cost.shape.fewest_on_a_host();
  const int surplus_per_rail = (cost.shape.most_on_a_host() - 1) / rails;
  const double hosts = cost.hosts, all = rails * hosts;
  cost.needs(scratch_chunks, rails * cost.hosts);
  cost.stays_on_rails();
  // Each stage is passed twice, and reduces the first time.
  cost.add({.times = 2.0 * surplus_per_rail, .sends = 0, .chunks = all, .reduced = all / 2, .ranks = all});
  cost.add({.times = 2.0 * (rails - 1), .chunks = hosts, .reduced = hosts / 2, .ranks = all});
  return rails;
}

std::span<const Recipe> two_level_ring_recipes() { return by_ring; }

std::span<const Recipe> two_level_bruck_recipes() { return by_bruck; }

}  // namespace tutti::plan
