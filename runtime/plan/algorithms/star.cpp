// Everything goes through rank 0. It takes the fewest messages and wakes each rank once, which suits shared cores.
#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

void all_reduce(Builder& plan) {
  const Team team = in_rank_order(plan);
  star_reduce(plan, team);
  star_spread(plan, team);
}

void all_gather(Builder& plan) {
  const Team team = in_rank_order(plan);
  star_gather(plan, team);
  star_spread(plan, team, {0, plan.size});
}

void reduce_scatter(Builder& plan) {
  const Run all{0, plan.size};
  if (plan.rank != 0) {
    plan.send(0, input(0), all);
    plan.end_round();
    return plan.recv(0, output(0), {plan.rank});
  }
  const auto blocks_of = [&](int rank) { return rank == 0 ? input(0) : scratch((rank - 1) * plan.size); };
  for (int rank = 1; rank < plan.size; ++rank) plan.recv(rank, blocks_of(rank), all);
  plan.end_round();
  std::vector<Operand> operands(plan.size);
  for (int block = 0; block < plan.size; ++block) {
    for (int rank = 0; rank < plan.size; ++rank) operands[rank] = {blocks_of(rank) + block};
    plan.reduce(operands, block == 0 ? output(0) : scratch(block), {block});
  }
  plan.end_round();
  for (int rank = 1; rank < plan.size; ++rank) plan.send(rank, scratch(rank), {rank});
}

void barrier(Builder& plan) {
  const Team team = in_rank_order(plan);
  star_arrive(plan, team);
  star_spread(plan, team);
}

// `inward` describes one of the messages that reach the hub.
void estimate_in_and_out(Estimate& cost, const Phase& inward, double outward_chunks) {
  const double peers = cost.size - 1, remote = cost.remote_share();
  cost.add({.sends = 0,
            .receives = peers,
            .chunks = inward.chunks,
            .reduced = peers * inward.reduced,
            .copied = peers * inward.copied,
            .remote = remote,
            .ranks = 1});
  cost.add({.sends = peers, .receives = 0, .chunks = outward_chunks, .remote = remote, .ranks = 1});
  cost.opens_links(cost.size - 1);
}

void estimate_all_reduce(Estimate& cost) {
  cost.needs(staged_chunks(cost, cost.size));
  estimate_in_and_out(cost, {.reduced = 1, .copied = cost.size > 2 ? 1.0 : 0.0}, 1);
}

void estimate_all_gather(Estimate& cost) { estimate_in_and_out(cost, {}, cost.size); }

void estimate_reduce_scatter(Estimate& cost) {
  const double blocks = cost.size;
  cost.needs(blocks * (blocks - 1));
  estimate_in_and_out(cost, {.chunks = blocks, .reduced = blocks, .copied = blocks}, 1);
}

void estimate_barrier(Estimate& cost) { estimate_in_and_out(cost, {}, 1); }

constexpr Recipe recipes[] = {
    {.collective = Collective::all_reduce,
     .build = all_reduce,
     .estimate = estimate_all_reduce,
     .reproducible = true,
     .op = Operator::user_ordered},
    {.collective = Collective::all_gather, .build = all_gather, .estimate = estimate_all_gather},
    {.collective = Collective::reduce_scatter,
     .build = reduce_scatter,
     .estimate = estimate_reduce_scatter,
     .reproducible = true,
     .op = Operator::user_ordered},
    {.collective = Collective::barrier, .build = barrier, .estimate = estimate_barrier},
};

}  // namespace

void star_reduce(Builder& plan, const Team& team) {
  if (team.me == 0) return reduce_from_all(plan, team, input(0), output(0), {});
  plan.send(team.rank(0), input(0));
  plan.end_round();
}

void star_gather(Builder& plan, const Team& team) {
  if (team.me == 0) {
    for (int i = 1; i < team.size(); ++i) plan.recv(team.rank(i), output(team.rank(i)), {team.rank(i)});
    plan.copy(input(0), output(plan.rank), {plan.rank});
  } else {
    plan.send(team.rank(0), input(0), {plan.rank});
  }
  plan.end_round();
}

void star_arrive(Builder& plan, const Team& team) {
  if (team.me == 0) {
    for (int i = 1; i < team.size(); ++i) plan.recv(team.rank(i), output(0));
  } else {
    plan.send(team.rank(0), input(0));
  }
  plan.end_round();
}

void star_spread(Builder& plan, const Team& team, Run run) {
  if (team.me == 0) {
    for (int i = 1; i < team.size(); ++i) plan.send(team.rank(i), output(run.first), run);
  } else {
    plan.recv(team.rank(0), output(run.first), run);
  }
  plan.end_round();
}

std::span<const Recipe> star_recipes() { return recipes; }

}  // namespace tutti::plan
