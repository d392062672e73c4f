// One peer in each round, so that a rank needs little or no scratch and has few messages in flight.
#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

void reduce_scatter(Builder& plan) {
  for (int hop = 1; hop < plan.size; ++hop) {
    const Operand sum{hop == 1 ? input(plan.rank) : output(0), static_cast<uint32_t>(hop)};
    plan.send(plan.ahead(hop), input(plan.ahead(hop)), {plan.ahead(hop)});
    plan.recv_reduce(plan.ahead(-hop), 1, sum, output(0), {plan.rank});
    plan.end_round();
  }
}

// Partners choose each other, so in place the block that arrives replaces the one that left.
void all_to_all(Builder& plan) {
  const bool power_of_two = std::has_single_bit(static_cast<unsigned>(plan.size));
  bool own_block_copied = false;
  for (int turn = 0; turn < plan.size; ++turn) {
    const int peer = power_of_two ? plan.rank ^ turn : (turn + plan.size - plan.rank) % plan.size;
    if (peer == plan.rank) continue;
    const Chunk landing = plan.same_memory(input(peer), output(peer)) ? scratch(0) : output(peer);
    plan.send(peer, input(peer), {peer});
    plan.recv(peer, landing, {peer});
    if (!own_block_copied) plan.copy(input(plan.rank), output(plan.rank), {plan.rank});
    own_block_copied = true;
    plan.end_round();
    plan.copy(landing, output(peer), {peer});
    plan.end_round();
  }
}

void estimate_turns(Estimate& cost, double reduced) {
  const double turns = cost.size - 1, remote_turns = turns * cost.remote_share();
  cost.add({.times = turns - remote_turns, .reduced = reduced});
  cost.add({.times = remote_turns, .reduced = reduced, .remote = 1, .sharers = cost.per_host});
  cost.opens_links(cost.size - 1);
}

void estimate_reduce_scatter(Estimate& cost) { estimate_turns(cost, 1); }

void estimate_all_to_all(Estimate& cost) {
  cost.needs(1);
  estimate_turns(cost, 0);
}

constexpr Recipe recipes[] = {
    {.collective = Collective::reduce_scatter,
     .build = reduce_scatter,
     .estimate = estimate_reduce_scatter,
     .uneven = true},
    {.collective = Collective::all_to_all, .build = all_to_all, .estimate = estimate_all_to_all, .uneven = true},
};

}  // namespace

std::span<const Recipe> pairwise_recipes() { return recipes; }

}  // namespace tutti::plan
