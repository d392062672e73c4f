// Each rank talks to its two neighbours, and the ring leaves each host once. With a root it is a pipelined chain,
// and in a scan a pipelined chain in rank order.
#include <algorithm>

#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

// The chunks that belong to the member at a place.
using ShareOf = std::function<std::vector<Run>(int place)>;

ShareOf equal_shares(Run share) {
  return [=](int place) { return std::vector<Run>{{share.first + place * share.count, share.count}}; };
}

ShareOf own_blocks(const Builder& plan, const Team& team) {
  return
      [&](int place) { return team.of_hosts ? team.blocks(plan.shape, place) : std::vector<Run>{{team.rank(place)}}; };
}

// A share starts just after its owner, gains a member's terms with each hop and ends at its owner.
void reduce_lap(Builder& plan, const Team& team, const ShareOf& share_of, Buffer source,
                const std::function<Chunk(int chunk, int hop)>& sum_at) {
  const int next = team.rank(team.ahead(1)), previous = team.rank(team.ahead(-1));
  uint32_t arriving_terms = 0;
  for (int hop = 1; hop < team.size(); ++hop) {
    arriving_terms += team.terms(team.ahead(-hop));
    for (const Run run : share_of(team.ahead(-hop)))
      plan.send(next, hop == 1 ? Chunk{source} + run.first : sum_at(run.first, hop - 1), run);
    for (const Run run : share_of(team.ahead(-hop - 1))) {
      plan.recv_reduce(previous, arriving_terms, {Chunk{source} + run.first, team.terms(team.me)},
                       sum_at(run.first, hop), run);
    }
    plan.end_round();
  }
}

void spread_lap(Builder& plan, const Team& team, const ShareOf& share_of, const std::function<Chunk(Run)>& held_at) {
  const int next = team.rank(team.ahead(1)), previous = team.rank(team.ahead(-1));
  for (int hop = 1; hop < team.size(); ++hop) {
    for (const Run run : share_of(team.ahead(1 - hop))) plan.send(next, held_at(run), run);
    for (const Run run : share_of(team.ahead(-hop))) plan.recv(previous, output(run.first), run);
    plan.end_round();
  }
}

void all_reduce(Builder& plan) {
  const Team team = in_ring_order(plan);
  plan.cut_into(plan.size);
  ring_reduce_shares(plan, team, Buffer::input, {});
  ring_spread_shares(plan, team, {});
}

void through_chain(Builder& plan, Flow flow) {
  const Team team = in_ring_order(plan, plan.root);
  pipeline_through(plan, tree_node(team, team.me, 1), flow);
}

void reduce(Builder& plan) { through_chain(plan, Flow::up); }

void broadcast(Builder& plan) { through_chain(plan, Flow::down); }

void all_gather(Builder& plan) {
  plan.copy(input(0), output(plan.rank), {plan.rank});
  ring_all_gather(plan, in_ring_order(plan));
}

void reduce_scatter(Builder& plan) {
  const Team team = in_ring_order(plan);
  // Two scratch chunks alternate: one is sent while the other fills.
  reduce_lap(plan, team, own_blocks(plan, team), Buffer::input,
             [&](int /*block*/, int hop) { return hop == plan.size - 1 ? output(0) : scratch((hop - 1) % 2); });
}

// A chunk's sum leaves in the round after it was made, while the next one arrives.
void scan(Builder& plan) {
  const bool is_last = plan.rank == plan.size - 1;
  plan.cut_into(plan.pipeline_depth);
  for (int chunk = 0; chunk < plan.pipeline_depth; ++chunk) {
    if (plan.rank == 0) {
      plan.send(1, input(chunk), {chunk});
      plan.end_round();
      plan.deliver({input(chunk)}, output(chunk), {chunk});
    } else {
      plan.recv_reduce(plan.rank - 1, plan.rank, {input(chunk)}, output(chunk), {chunk});
      plan.end_round();
      if (!is_last) plan.send(plan.rank + 1, output(chunk), {chunk});
    }
  }
}

// A rank keeps what arrives, and passes on the sum of that and its input.
void exclusive_scan(Builder& plan) {
  const bool is_last = plan.rank == plan.size - 1;
  plan.cut_into(plan.pipeline_depth);
  for (int chunk = 0; chunk < plan.pipeline_depth; ++chunk) {
    if (plan.rank == 0) {
      plan.send(1, input(chunk), {chunk});
      plan.end_round();
      continue;
    }
    const bool needs_input = !is_last && plan.same_memory(input(chunk), output(chunk));
    const Operand below{needs_input ? scratch(1) : output(chunk), static_cast<uint32_t>(plan.rank)};
    plan.recv(plan.rank - 1, below.chunk, {chunk});
    plan.end_round();
    const Operand operands[] = {below, {input(chunk)}};
    if (!is_last) plan.reduce(operands, scratch(0), {chunk});
    plan.end_round();
    plan.deliver(below, output(chunk), {chunk});
    plan.end_round();
    if (!is_last) plan.send(plan.rank + 1, scratch(0), {chunk});
  }
}

// Every round uses the network, but a chunk meets its latency only where it leaves a host.
void estimate_lap(Estimate& cost, double reduced) {
  cost.keeps_its_flows();
  cost.add({.times = cost.hosts - 1.0, .reduced = reduced, .remote = 1});
  cost.add_streamed({.times = 1.0 * cost.size - cost.hosts, .reduced = reduced, .remote = cost.any_remote()});
}

void estimate_all_reduce(Estimate& cost) {
  cost.needs(cost.landing(1), cost.size);
  estimate_lap(cost, 1);
  estimate_lap(cost, 0);
}

TreeSize chain_size(const Estimate& cost) {
  return {.height = cost.size - 1, .remote_hops = cost.hosts - 1, .fan_out = 1, .network_fan_out = 1};
}

void estimate_reduce(Estimate& cost) { estimate_pipeline(cost, chain_size(cost), Flow::up); }

void estimate_broadcast(Estimate& cost) { estimate_pipeline(cost, chain_size(cost), Flow::down); }

void estimate_all_gather(Estimate& cost) { estimate_lap(cost, 0); }

void estimate_reduce_scatter(Estimate& cost) {
  cost.needs(std::min(cost.size - 2, 2) + cost.landing(1));
  estimate_lap(cost, 1);
}

// Where the hosts' ranks interleave, any hop may cross the network.
void estimate_scan(Estimate& cost) {
  const bool is_exclusive = cost.collective == Collective::exclusive_scan, in_blocks = cost.shape.consecutive();
  const double hops = cost.size - 1, remote_hops = in_blocks ? cost.hosts - 1 : hops, forwards = cost.size > 2 ? 1 : 0;
  cost.keeps_its_flows();
  const int depth = cost.pipeline(cost.size - 1, 1);
  cost.needs(is_exclusive ? 2 * forwards : cost.landing(1), depth);
  cost.add({.times = hops - remote_hops, .sends = 0, .reduced = 1, .ranks = 1});
  cost.add({.times = remote_hops, .sends = 0, .reduced = 1, .remote = 1, .ranks = 1});
  cost.add({.times = depth - 1.0,
            .sends = forwards,
            .reduced = 1,
            .remote = cost.any_remote(),
            .sharers = in_blocks ? 1 : cost.per_host,
            .ranks = hops});
  cost.takes_steps(4.0 * depth);
}

constexpr Recipe recipes[] = {
    {.collective = Collective::all_reduce,
     .build = all_reduce,
     .estimate = estimate_all_reduce,
     .op = Operator::user_commutative},
    {.collective = Collective::reduce, .build = reduce, .estimate = estimate_reduce, .op = Operator::user_commutative},
    {.collective = Collective::broadcast, .build = broadcast, .estimate = estimate_broadcast},
    {.collective = Collective::all_gather, .build = all_gather, .estimate = estimate_all_gather, .uneven = true},
    {.collective = Collective::reduce_scatter,
     .build = reduce_scatter,
     .estimate = estimate_reduce_scatter,
     .uneven = true,
     .op = Operator::user_commutative},
    {.collective = Collective::scan, .build = scan, .estimate = estimate_scan, .op = Operator::user_ordered},
    {.collective = Collective::exclusive_scan,
     .build = exclusive_scan,
     .estimate = estimate_scan,
     .op = Operator::user_ordered},
};

}  // namespace

Buffer ring_reduce_shares(Builder& plan, const Team& team, Buffer source, Run share) {
  reduce_lap(plan, team, equal_shares(share), source, [](int chunk, int /*hop*/) { return output(chunk); });
  return team.size() > 1 ? Buffer::output : source;
}

void ring_spread_shares(Builder& plan, const Team& team, Run share) {
  spread_lap(plan, team, equal_shares(share), [](Run run) { return output(run.first); });
}

void ring_all_gather(Builder& plan, const Team& team) {
  spread_lap(plan, team, own_blocks(plan, team), [&](Run run) { return gathered(plan, run); });
}

void ring_reduce_scatter(Builder& plan, const Team& team, Buffer source) {
  reduce_lap(plan, team, own_blocks(plan, team), source, [](int block, int /*hop*/) { return scratch(block); });
  hand_out_blocks(plan, team, [](int block) { return scratch(block); });
}

std::span<const Recipe> ring_recipes() { return recipes; }

}  // namespace tutti::plan
