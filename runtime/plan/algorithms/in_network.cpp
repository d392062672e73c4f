// The ranks of a host reduce along a chain to a leader, and the network reduces over the leaders of all hosts. There is
// one such rail for each adapter. Every byte crosses a host's link once in each direction.
#include <algorithm>

#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

// The builder's place on the chain that goes round its host's ring and ends at one rail's leader.
struct Chain {
  Chain(const Builder& plan, const Team& host, int rail)
      : hops((rail * host.size() / plan.rails - host.me + host.size()) % host.size()),
        terms(static_cast<uint32_t>(host.size() - hops)),
        nearer(host.rank(host.ahead(1))),
        farther(host.rank(host.ahead(-1))),
        leader(host.rank(host.ahead(hops))),
        next_leader(
            rail_leader(plan.shape, plan.rails, rail, (plan.shape.host_of(plan.rank) + 1) % plan.shape.host_count())) {}

  int hops;        // To the leader.
  uint32_t terms;  // In what this rank passes on.
  int nearer;
  int farther;
  int leader;
  int next_leader;

  bool is_first() const { return terms == 1; }
};

// A chunk's way through the host, on a clock whose tick c has chunk c in the network.
void pipeline_rail(Builder& plan, const Chain& chain, int first_chunk, int tick) {
  const auto with_chunk = [&](int index, auto step) {
    if (index >= 0 && index < plan.pipeline_depth) step(first_chunk + index);
  };
  with_chunk(tick + chain.hops, [&](int chunk) {
    const Chunk sum = chain.is_first() ? input(chunk) : output(chunk);
    if (chain.hops > 0) return plan.send(chain.nearer, sum, {chunk});
    plan.network_reduce(chain.next_leader, {sum, chain.terms}, output(chunk), {chunk});
  });
  if (!chain.is_first()) {
    with_chunk(tick + chain.hops + 1, [&](int chunk) {
      plan.recv_reduce(chain.farther, chain.terms - 1, {input(chunk)}, output(chunk), {chunk});
    });
    with_chunk(tick - chain.hops - 1, [&](int chunk) { plan.send(chain.farther, output(chunk), {chunk}); });
  }
  if (chain.hops > 0)
    with_chunk(tick - chain.hops, [&](int chunk) { plan.recv(chain.nearer, output(chunk), {chunk}); });
}

std::vector<Chain> chains_of(const Builder& plan, const Team& host) {
  std::vector<Chain> chains;
  chains.reserve(plan.rails);
  for (int rail = 0; rail < plan.rails; ++rail) chains.emplace_back(plan, host, rail);
  return chains;
}

void all_reduce(Builder& plan) {
  const Team host = own_ring(plan);
  const std::vector<Chain> chains = chains_of(plan, host);
  plan.cut_into(plan.rails * plan.pipeline_depth);
  for (int tick = 1 - host.size(); tick < plan.pipeline_depth + host.size() - 1; ++tick) {
    for (int rail = 0; rail < plan.rails; ++rail) pipeline_rail(plan, chains[rail], rail * plan.pipeline_depth, tick);
    plan.end_round();
  }
}

// Each rail takes a run of the blocks. Its leaders all get their sums, and keep those of their own hosts' ranks.
void reduce_scatter(Builder& plan) {
  const Team host = own_ring(plan);
  const std::vector<Chain> chains = chains_of(plan, host);
  const auto first_block = [&](int rail) { return static_cast<int>(int64_t{rail} * plan.size / plan.rails); };
  for (int tick = 1 - host.size(); tick <= 0; ++tick) {
    for (int rail = 0; rail < plan.rails; ++rail) {
      const Chain& chain = chains[rail];
      const Run run{first_block(rail), first_block(rail + 1) - first_block(rail)};
      const Chunk own = input(run.first), sum = scratch(run.first), passed_on = chain.is_first() ? own : sum;
      if (tick == -chain.hops - 1) plan.recv_reduce(chain.farther, chain.terms - 1, {own}, sum, run);
      if (tick == -chain.hops && tick < 0) plan.send(chain.nearer, passed_on, run);
      if (tick == -chain.hops && tick == 0) plan.network_reduce(chain.next_leader, {passed_on, chain.terms}, sum, run);
    }
    plan.end_round();
  }
  for (const int member : plan.shape.ring_on(plan.shape.host_of(plan.rank))) {
    int rail = 0;
    while (first_block(rail + 1) <= member) ++rail;
    const Run block{member};
    if (chains[rail].hops > 0) {
      if (member == plan.rank) plan.recv(chains[rail].leader, output(0), block);
    } else if (member == plan.rank) {
      plan.copy(scratch(member), output(0), block);
    } else {
      plan.send(member, scratch(member), block);
    }
  }
}

// The engine runs a barrier first, since the network cannot compare the ranks' calls.
void estimate_check(Estimate& cost) { estimate_dissemination(cost, true); }

void estimate_all_reduce(Estimate& cost) {
  const double rails = cost.use_rails(), hops = cost.per_host - 1;
  const int depth = cost.pipeline_around_network(2 * (cost.shape.most_on_a_host() - 1));
  cost.needs(0, static_cast<int>(rails) * depth);
  estimate_check(cost);
  cost.add({.times = 2 * hops, .sends = rails, .receives = rails, .reduced = rails / 2});
  cost.add_network_reduction(depth, 1);
}

void estimate_reduce_scatter(Estimate& cost) {
  const double rails = cost.use_rails(), blocks = cost.size / rails;
  cost.needs(cost.size);
  estimate_check(cost);
  cost.add(
      {.times = cost.per_host - 1, .sends = rails, .receives = rails, .chunks = blocks, .reduced = blocks * rails});
  cost.add_network_reduction(1, blocks);
  cost.add({.sends = cost.per_host - 1, .receives = 0, .copied = 1, .ranks = rails * cost.hosts});
}

constexpr Recipe recipes[] = {
    {.collective = Collective::all_reduce, .build = all_reduce, .estimate = estimate_all_reduce},
    {.collective = Collective::reduce_scatter, .build = reduce_scatter, .estimate = estimate_reduce_scatter},
};

}  // namespace

// Evenly spaced round the ring, which follows the topology, so that leaders are near different adapters.
int rail_leader(const Shape& shape, int rails, int rail, int host) {
  const RankList ring = shape.ring_on(host);
  return ring[rail * ring.size() / rails];
}

std::span<const Recipe> in_network_recipes() { return recipes; }

}  // namespace tutti::plan
