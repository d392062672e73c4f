// Two direct rounds: each rank gets one chunk, reduced or scattered, and then hands it to the ranks that need it.
#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

void reduce_own_chunk(Builder& plan, Chunk to) {
  plan.cut_into(plan.size);
  send_every_block(plan);
  reduce_from_all(plan, in_rank_order(plan), input(plan.rank), to, {plan.rank});
}

void all_reduce(Builder& plan) {
  reduce_own_chunk(plan, output(plan.rank));
  for (int hop = 1; hop < plan.size; ++hop) plan.send(plan.ahead(hop), output(plan.rank), {plan.rank});
  receive_every_block(plan);
}

void reduce(Builder& plan) {
  if (plan.rank == plan.root) {
    reduce_own_chunk(plan, output(plan.rank));
    receive_every_block(plan);
  } else {
    reduce_own_chunk(plan, scratch(0));
    plan.send(plan.root, scratch(0), {plan.rank});
  }
}

// The root owns no chunk, so it sends each byte once.
void broadcast(Builder& plan) {
  const int chunks = plan.size - 1;
  const auto owner = [&](int chunk) { return (plan.root + 1 + chunk) % plan.size; };
  plan.cut_into(chunks);
  if (plan.rank == plan.root) {
    for (int chunk = 0; chunk < chunks; ++chunk) plan.send(owner(chunk), input(chunk), {chunk});
    return plan.copy(input(0), output(0), {0, chunks});
  }
  const int own = plan.ahead(-plan.root - 1);
  plan.recv(plan.root, output(own), {own});
  plan.end_round();
  for (int hop = 1; hop < chunks; ++hop) {
    const int arriving = (own + chunks - hop) % chunks;
    plan.send(owner((own + hop) % chunks), output(own), {own});
    plan.recv(owner(arriving), output(arriving), {arriving});
  }
}

void estimate_all_reduce(Estimate& cost) {
  cost.needs(staged_chunks(cost, cost.size), cost.size);
  estimate_exchange(cost, cost.size - 1, staged_chunks(cost, cost.size));
  estimate_exchange(cost, 0, 0);
}

void estimate_reduce(Estimate& cost) {
  cost.needs(cost.size - 1, cost.size);
  estimate_exchange(cost, cost.size - 1, staged_chunks(cost, cost.size));
  cost.add({.sends = 0, .receives = cost.size - 1.0, .remote = cost.remote_share(), .ranks = 1});
}

void estimate_broadcast(Estimate& cost) {
  const double owners = cost.size - 1;
  cost.needs(0, cost.size - 1);
  cost.add({.sends = owners, .receives = 0, .remote = cost.remote_share(), .ranks = 1});
  cost.add({.sends = owners - 1,
            .receives = owners - 1,
            .remote = cost.remote_share(),
            .sharers = cost.per_host,
            .ranks = owners});
  cost.opens_links(cost.size - 1);
}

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
    {.collective = Collective::broadcast, .build = broadcast, .estimate = estimate_broadcast},
};

}  // namespace

std::span<const Recipe> two_shot_recipes() { return recipes; }

}  // namespace tutti::plan
