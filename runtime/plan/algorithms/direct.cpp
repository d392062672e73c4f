// One shot: every rank sends straight to each rank that needs its data. Rank r starts with r + 1, so that no rank is
// everyone's first peer.
#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

void all_reduce(Builder& plan) {
  for (int hop = 1; hop < plan.size; ++hop) plan.send(plan.ahead(hop), input(0));
  reduce_from_all(plan, in_rank_order(plan), input(0), output(0), {}, plan.same_memory(input(0), output(0)));
}

void reduce(Builder& plan) {
  if (plan.rank != plan.root) return plan.send(plan.root, input(0));
  reduce_from_all(plan, in_rank_order(plan), input(0), output(0), {});
}

void broadcast(Builder& plan) {
  if (plan.rank != plan.root) return plan.recv(plan.root, output(0));
  for (int hop = 1; hop < plan.size; ++hop) plan.send(plan.ahead(hop), input(0));
  plan.copy(input(0), output(0));
}

void all_gather(Builder& plan) {
  for (int hop = 1; hop < plan.size; ++hop) plan.send(plan.ahead(hop), input(0), {plan.rank});
  receive_every_block(plan);
  plan.copy(input(0), output(plan.rank), {plan.rank});
}

void reduce_scatter(Builder& plan) {
  send_every_block(plan);
  reduce_from_all(plan, in_rank_order(plan), input(plan.rank), output(0), {plan.rank});
}

void all_to_all(Builder& plan) {
  send_every_block(plan);
  if (!plan.same_memory(input(0), output(0))) {
    receive_every_block(plan);
    return plan.copy(input(plan.rank), output(plan.rank), {plan.rank});
  }
  for (int hop = 1; hop < plan.size; ++hop) plan.recv(plan.ahead(-hop), scratch(hop - 1), {plan.ahead(-hop)});
  plan.end_round();
  for (int hop = 1; hop < plan.size; ++hop) plan.copy(scratch(hop - 1), output(plan.ahead(-hop)), {plan.ahead(-hop)});
}

void gather(Builder& plan) {
  if (plan.rank != plan.root) return plan.send(plan.root, input(0), {plan.rank});
  receive_every_block(plan);
  plan.copy(input(0), output(plan.rank), {plan.rank});
}

void scatter(Builder& plan) {
  if (plan.rank != plan.root) return plan.recv(plan.root, output(0), {plan.rank});
  send_every_block(plan);
  plan.copy(input(plan.rank), output(0), {plan.rank});
}

void barrier(Builder& plan) {
  for (int hop = 1; hop < plan.size; ++hop) plan.send(plan.ahead(hop), input(0));
  for (int hop = 1; hop < plan.size; ++hop) plan.recv(plan.ahead(-hop), output(0));
}

void scan(Builder& plan) {
  for (int peer = plan.rank + 1; peer < plan.size; ++peer) plan.send(peer, input(0));
  const int sources = contributors(plan.collective, plan.rank, plan.size);
  if (sources == 0) return;
  const bool output_is_busy = plan.rank + 1 < plan.size && plan.same_memory(input(0), output(0));
  if (plan.rank == 0) {
    if (output_is_busy) plan.end_round();
    return plan.deliver({input(0)}, output(0));
  }
  if (sources > plan.rank) {
    const Team up_to_here{sources, plan.rank, [](int place) { return place; }};
    return reduce_from_all(plan, up_to_here, input(0), output(0), {}, output_is_busy);
  }
  std::vector<Operand> operands(sources);
  for (int peer = sources - 1; peer >= 0; --peer) {
    operands[peer] = {sources == 1 && !output_is_busy ? output(0) : scratch(peer)};
    plan.recv(peer, operands[peer].chunk);
  }
  plan.end_round();
  plan.reduce(operands, output(0));
}

void estimate_all_reduce(Estimate& cost) {
  cost.needs(cost.size - 1);
  estimate_exchange(cost, cost.size - 1, staged_chunks(cost, cost.size));
}

void estimate_reduce_scatter(Estimate& cost) {
  cost.needs(staged_chunks(cost, cost.size));
  estimate_exchange(cost, cost.size - 1, staged_chunks(cost, cost.size));
}

void estimate_all_to_all(Estimate& cost) {
  cost.needs(cost.size - 1);
  estimate_exchange(cost, 0, 0);
  cost.takes_steps(3.0 * cost.size);  // In place.
}

void estimate_plain_exchange(Estimate& cost) { estimate_exchange(cost, 0, 0); }

void estimate_at_root(Estimate& cost, Phase phase) {
  phase.remote = cost.remote_share();
  phase.ranks = 1;
  cost.add(phase);
  cost.opens_links(cost.size - 1);
}

void estimate_reduce(Estimate& cost) {
  const double peers = cost.size - 1, staged = staged_chunks(cost, cost.size);
  cost.needs(staged);
  estimate_at_root(cost, {.sends = 0, .receives = peers, .reduced = peers, .copied = staged});
}

// The first rank sends as much as the last receives. Half of the pairs exchange nothing.
void estimate_scan(Estimate& cost) {
  const double peers = cost.size - 1;
  const double staged =
      cost.size == 2 && cost.collective == Collective::exclusive_scan ? 0 : staged_chunks(cost, cost.size);
  cost.needs(staged);
  cost.add({.sends = 0,
            .receives = peers,
            .reduced = peers,
            .copied = staged,
            .remote = cost.remote_share(),
            .sharers = cost.per_host,
            .ranks = cost.size / 2.0});
  cost.opens_links(cost.size - 1);
}

void estimate_to_root(Estimate& cost) { estimate_at_root(cost, {.sends = 0, .receives = cost.size - 1.0}); }

void estimate_from_root(Estimate& cost) { estimate_at_root(cost, {.sends = cost.size - 1.0, .receives = 0}); }

constexpr Recipe recipes[] = {
    {.collective = Collective::all_reduce,
     .build = all_reduce,
     .estimate = estimate_all_reduce,
     .reproducible = true,
     .op = Operator::user_ordered},
    {.collective = Collective::reduce,
     .build = reduce,
     .estimate = estimate_reduce,
     .reproducible = true,
     .op = Operator::user_ordered},
    {.collective = Collective::broadcast, .build = broadcast, .estimate = estimate_from_root},
    {.collective = Collective::all_gather, .build = all_gather, .estimate = estimate_plain_exchange, .uneven = true},
    {.collective = Collective::reduce_scatter,
     .build = reduce_scatter,
     .estimate = estimate_reduce_scatter,
     .uneven = true,
     .reproducible = true,
     .op = Operator::user_ordered},
    {.collective = Collective::all_to_all, .build = all_to_all, .estimate = estimate_all_to_all},
    {.collective = Collective::gather, .build = gather, .estimate = estimate_to_root, .uneven = true},
    {.collective = Collective::scatter, .build = scatter, .estimate = estimate_from_root, .uneven = true},
    {.collective = Collective::barrier, .build = barrier, .estimate = estimate_plain_exchange},
    {.collective = Collective::scan,
     .build = scan,
     .estimate = estimate_scan,
     .reproducible = true,
     .op = Operator::user_ordered},
    {.collective = Collective::exclusive_scan,
     .build = scan,
     .estimate = estimate_scan,
     .reproducible = true,
     .op = Operator::user_ordered},
};

}  // namespace

void receive_every_block(Builder& plan) {
  for (int hop = 1; hop < plan.size; ++hop) plan.recv(plan.ahead(-hop), output(plan.ahead(-hop)), {plan.ahead(-hop)});
}

void send_every_block(Builder& plan) {
  for (int hop = 1; hop < plan.size; ++hop) plan.send(plan.ahead(hop), input(plan.ahead(hop)), {plan.ahead(hop)});
}

void reduce_from_all(Builder& plan, const Team& team, Chunk own, Chunk to, Run run, bool to_is_busy) {
  if (team.size() == 2 && !to_is_busy && plan.op == Operator::built_in) {
    plan.recv_reduce(team.rank(team.ahead(1)), 1, {own}, to, run);
    return plan.end_round();
  }
  std::vector<Operand> operands(team.size(), {own});
  for (int hop = 1; hop < team.size(); ++hop) {
    operands[team.ahead(-hop)] = {scratch(hop - 1)};
    plan.recv(team.rank(team.ahead(-hop)), scratch(hop - 1), run);
  }
  plan.end_round();
  plan.reduce(operands, to, run);
  plan.end_round();
}

void estimate_exchange(Estimate& cost, double reduced, double copied) {
  const double peers = cost.size - 1;
  cost.add({.sends = peers,
            .receives = peers,
            .reduced = reduced,
            .copied = copied,
            .remote = cost.remote_share(),
            .sharers = cost.per_host});
  cost.opens_links(cost.size - 1);
}

std::span<const Recipe> direct_recipes() { return recipes; }

}  // namespace tutti::plan
