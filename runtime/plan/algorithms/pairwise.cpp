// One peer in each round, so that a rank needs little or no scratch and has few messages in flight.
#include <algorithm>

#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

// Beyond this size an all_to_all takes several peers in a round, which shortens its plan by a third.
constexpr int large_group = 1024;
constexpr int peers_in_large_group = 32;

// Blocks arrive from falling ranks, first from those below and then from those above, so each joins the left of one of
// two sums.
void reduce_scatter_in_rank_order(Builder& plan) {
  const Run own{plan.rank};
  Operand sums[] = {{input(plan.rank)}, {scratch(1), 0}};
  for (int hop = 1; hop < plan.size; ++hop) {
    const int peer = plan.ahead(-hop);
    Operand& sum = sums[peer < plan.rank ? 0 : 1];
    const Chunk to = peer < plan.rank ? output(0) : scratch(1);
    plan.send(plan.ahead(hop), input(plan.ahead(hop)), {plan.ahead(hop)});
    plan.recv(peer, sum.terms == 0 ? to : scratch(0), own);
    plan.end_round();
    const Operand operands[] = {{scratch(0)}, sum};
    if (sum.terms > 0) plan.reduce(operands, to, own);
    plan.end_round();
    sum = {to, sum.terms + 1};
  }
  if (sums[1].terms > 0) plan.reduce(sums, output(0), own);
}

void reduce_scatter(Builder& plan) {
  if (plan.op != Operator::built_in) return reduce_scatter_in_rank_order(plan);
  for (int hop = 1; hop < plan.size; ++hop) {
    const Operand sum{hop == 1 ? input(plan.rank) : output(0), static_cast<uint32_t>(hop)};
    plan.send(plan.ahead(hop), input(plan.ahead(hop)), {plan.ahead(hop)});
    plan.recv_reduce(plan.ahead(-hop), 1, sum, output(0), {plan.rank});
    plan.end_round();
  }
}

// Blocks go so many ranks ahead, and then as many back. In place, the first to arrive waits until its place is free.
// Partners would each sit out a round and fall out of step, which took 1.6 times as long on six hosts.
void all_to_all_by_shifts(Builder& plan) {
  const bool in_place = plan.same_memory(input(0), output(0));
  for (int hop = 1; 2 * hop <= plan.size; ++hop) {
    const int ahead = plan.ahead(hop), behind = plan.ahead(-hop);
    plan.send(ahead, input(ahead), {ahead});
    plan.recv(behind, in_place ? scratch(0) : output(behind), {behind});
    if (hop == 1) plan.copy(input(plan.rank), output(plan.rank), {plan.rank});
    plan.end_round();
    if (ahead != behind) {
      plan.send(behind, input(behind), {behind});
      plan.recv(ahead, output(ahead), {ahead});
      plan.end_round();
    }
    if (in_place) plan.copy(scratch(0), output(behind), {behind});
    plan.end_round();
  }
}

// Partners choose each other, so in place the block that arrives replaces the one that left. Where a round has
// several peers, they follow each other. A large group's rounds copy their blocks home in runs, so those must be even.
void all_to_all(Builder& plan) {
  const int at_once = plan.pipeline_depth;
  const bool by_bits = at_once == 1 && std::has_single_bit(static_cast<unsigned>(plan.size));
  if (at_once == 1 && !by_bits) return all_to_all_by_shifts(plan);
  const bool in_place = plan.same_memory(input(0), output(0));
  bool own_block_copied = false;
  std::vector<Run> arrived;
  for (int first_turn = 0; first_turn < plan.size; first_turn += at_once) {
    arrived.clear();
    int landed = 0;
    for (int turn = first_turn; turn < std::min(first_turn + at_once, plan.size); ++turn) {
      const int peer = by_bits ? plan.rank ^ turn : (turn + plan.size - plan.rank) % plan.size;
      if (peer == plan.rank) continue;
      plan.send(peer, input(peer), {peer});
      plan.recv(peer, in_place ? scratch(landed++) : output(peer), {peer});
      if (!own_block_copied) plan.copy(input(plan.rank), output(plan.rank), {plan.rank});
      own_block_copied = true;
      const bool follows = !arrived.empty() && arrived.back().first + arrived.back().count == peer;
      if (!follows || at_once < peers_in_large_group) arrived.push_back({peer, 0});
      ++arrived.back().count;
    }
    plan.end_round();
    if (!in_place) continue;
    Chunk from = scratch(0);
    for (const Run run : arrived) {
      plan.copy(from, output(run.first), run);
      from = from + run.count;
    }
    plan.end_round();
  }
}

void estimate_turns(Estimate& cost, double reduced, double peers = 1) {
  const double rounds = (cost.size - 1) / peers, remote_rounds = rounds * cost.remote_share();
  Phase phase{.times = rounds - remote_rounds, .sends = peers, .receives = peers, .reduced = reduced};
  cost.add(phase);
  phase.times = remote_rounds;
  phase.remote = 1;
  phase.sharers = cost.per_host;
  cost.add(phase);
  cost.opens_links(cost.size - 1);
}

void estimate_reduce_scatter(Estimate& cost) {
  cost.needs(cost.landing(2));
  estimate_turns(cost, 1);
}

void estimate_all_to_all(Estimate& cost) {
  const double peers = cost.peers_at_once(cost.size > large_group ? peers_in_large_group : 1);
  cost.needs(peers);
  if (peers == 1 && cost.per_host == 1) cost.keeps_its_flows();
  estimate_turns(cost, 0, peers);
  cost.takes_steps(cost.size * (2 + 1 / peers));
}

constexpr Recipe recipes[] = {
    {.collective = Collective::reduce_scatter,
     .build = reduce_scatter,
     .estimate = estimate_reduce_scatter,
     .uneven = true,
     .op = Operator::user_ordered},
    {.collective = Collective::all_to_all, .build = all_to_all, .estimate = estimate_all_to_all, .uneven = true},
};

}  // namespace

std::span<const Recipe> pairwise_recipes() { return recipes; }

}  // namespace tutti::plan
