// A star within each host, and logarithmic steps or a ring of three between the hosts' leaders: the fewest messages on
// the network.
#include <algorithm>

#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

void all_reduce(Builder& plan) {
  const Team host = own_host(plan);
  if (host.size() > 1) star_reduce(plan, host);
  if (host.me == 0) doubling_all_reduce(plan, host_leaders(plan), host.size() > 1 ? output(0) : input(0));
  star_spread(plan, host);
}

// A binary tree of leaders, in which a host's other ranks are its leader's first children.
TreeNode node_in_tree_of_hosts(const Builder& plan) {
  const Team host = own_host(plan, plan.root), leaders = host_leaders(plan, plan.root);
  TreeNode leader = tree_node(leaders, leaders.me, 2);
  std::vector<Team::Member> followers;
  for (int place = 1; place < host.size(); ++place) followers.push_back({host.rank(place)});
  leader.children.insert(leader.children.begin(), followers.begin(), followers.end());
  if (host.me == 0) return leader;
  const int ticks_ahead = static_cast<int>(leader.children.size()) - (host.me - 1);
  return {.parent = host.rank(0), .up_tick = leader.up_tick - ticks_ahead, .down_tick = leader.down_tick + 1};
}

void reduce(Builder& plan) { pipeline_through(plan, node_in_tree_of_hosts(plan), Flow::up); }

void broadcast(Builder& plan) { pipeline_through(plan, node_in_tree_of_hosts(plan), Flow::down); }

// Between three hosts a ring takes Bruck's two rounds, and the fullest host need not send its own blocks in both.
// The estimates keep Bruck's price for it, which is the same where the hosts are equally full.
bool rings_between_hosts(const Shape& shape) { return shape.host_count() == 3; }

void all_gather(Builder& plan) {
  const Team host = own_host(plan);
  star_gather(plan, host);
  const auto between_hosts = rings_between_hosts(plan.shape) ? ring_all_gather : bruck_all_gather;
  if (host.me == 0) between_hosts(plan, host_leaders(plan));
  star_spread(plan, host, {0, plan.size});
}

// Halving has fewer messages, but only a power of two spares it the fold's two rounds and their bytes.
bool halves_between_hosts(const Shape& shape) { return Fold(shape.host_count()).pairs == 0; }

void reduce_scatter(Builder& plan) {
  const Team host = own_host(plan);
  const Run all{0, plan.size};
  if (host.me != 0) {
    plan.send(host.rank(0), input(0), all);
    plan.end_round();
    return plan.recv(host.rank(0), output(0), {plan.rank});
  }
  Operand sums{input(0)};
  for (int i = 1; i < host.size(); ++i) {
    plan.recv_reduce(host.rank(i), 1, sums, scratch(0), all);
    plan.end_round();
    sums = {scratch(0), sums.terms + 1};
  }
  const auto between_hosts = halves_between_hosts(plan.shape)  ? halving_reduce_scatter
                             : rings_between_hosts(plan.shape) ? ring_reduce_scatter
                                                               : bruck_reduce_scatter;
  between_hosts(plan, host_leaders(plan), sums.chunk.buffer);
}

void barrier(Builder& plan) {
  const Team host = own_host(plan);
  star_arrive(plan, host);
  if (host.me == 0) disseminate(plan, host_leaders(plan));
  star_spread(plan, host);
}

void estimate_arrival(Estimate& cost, double reduced, double copied) {
  cost.add(
      {.sends = 0, .receives = cost.per_host - 1, .reduced = reduced, .copied = copied, .ranks = 1.0 * cost.hosts});
}

void estimate_spread(Estimate& cost, double chunks) {
  cost.add({.sends = cost.per_host - 1, .receives = 0, .chunks = chunks, .ranks = 1.0 * cost.hosts});
  // Links within a host count against it only where it has no network links to save.
  if (cost.hosts == 1) cost.opens_links(cost.size - 1);
}

void estimate_all_reduce(Estimate& cost) {
  cost.needs(std::max(staged_chunks(cost, cost.per_host), cost.hosts > 1 ? 1.0 : 0.0));
  estimate_arrival(cost, cost.per_host - 1, staged_chunks(cost, cost.per_host));
  estimate_doubling_all_reduce(cost, true);
  estimate_spread(cost, 1);
}

TreeSize tree_size(const Estimate& cost) {
  const int leader_height = static_cast<int>(std::bit_width(static_cast<unsigned>(cost.hosts))) - 1;
  const int followers = cost.shape.most_on_a_host() - 1, leader_fan_out = std::min(2, cost.hosts - 1);
  return {.height = leader_height + (followers > 0 ? 1 : 0),
          .remote_hops = leader_height,
          .fan_out = leader_fan_out + followers,
          .network_fan_out = leader_fan_out};
}

void estimate_reduce(Estimate& cost) { estimate_pipeline(cost, tree_size(cost), Flow::up); }

void estimate_broadcast(Estimate& cost) { estimate_pipeline(cost, tree_size(cost), Flow::down); }

void estimate_all_gather(Estimate& cost) {
  estimate_arrival(cost, 0, 0);
  estimate_bruck_all_gather(cost, true);
  estimate_spread(cost, cost.size);
}

void estimate_reduce_scatter(Estimate& cost) {
  const double blocks = cost.size;
  cost.needs(blocks);
  cost.add({.times = cost.per_host - 1, .sends = 0, .chunks = blocks, .reduced = blocks, .ranks = 1.0 * cost.hosts});
  const auto between_hosts =
      halves_between_hosts(cost.shape) ? estimate_halving_reduce_scatter : estimate_bruck_reduce_scatter;
  between_hosts(cost, true);
  estimate_spread(cost, 1);
}

void estimate_barrier(Estimate& cost) {
  estimate_arrival(cost, 0, 0);
  estimate_dissemination(cost, true);
  estimate_spread(cost, 1);
}

constexpr Recipe recipes[] = {
    {.collective = Collective::all_reduce,
     .build = all_reduce,
     .estimate = estimate_all_reduce,
     .op = Operator::user_commutative},
    {.collective = Collective::reduce, .build = reduce, .estimate = estimate_reduce, .op = Operator::user_commutative},
    {.collective = Collective::broadcast, .build = broadcast, .estimate = estimate_broadcast},
    {.collective = Collective::all_gather, .build = all_gather, .estimate = estimate_all_gather},
    {.collective = Collective::reduce_scatter, .build = reduce_scatter, .estimate = estimate_reduce_scatter},
    {.collective = Collective::barrier, .build = barrier, .estimate = estimate_barrier},
};

}  // namespace

std::span<const Recipe> two_level_recipes() { return recipes; }

}  // namespace tutti::plan
