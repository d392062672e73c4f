// Bruck's exchanges: peers 1, 2, 4, ... ranks away, in ceil(log2(size)) rounds for any size.
#include <algorithm>

#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

void all_gather(Builder& plan) {
  plan.copy(input(0), output(plan.rank), {plan.rank});
  bruck_all_gather(plan, in_rank_order(plan));
}

// How many of the numbers below `size` have the bit set.
int count_with_bit(int size, int bit) { return size / (2 * bit) * bit + std::max(0, size % (2 * bit) - bit); }

// A block that must travel j ranks makes one hop for each bit of j. Scratch starts with room to pack a message,
// and each round receives into fresh room after it, so that nothing is unpacked until the end.
void all_to_all(Builder& plan) {
  std::vector<Chunk> travelling(plan.size);
  for (int j = 0; j < plan.size; ++j) travelling[j] = input(plan.ahead(j));
  Chunk arrivals = scratch(plan.size / 2);
  for (int distance = 1; distance < plan.size; distance *= 2) {
    int packed = 0;
    for (int j = distance; j < plan.size; ++j) {
      if ((j & distance) == 0) continue;
      plan.copy(travelling[j], scratch(packed));
      travelling[j] = arrivals + packed++;
    }
    plan.end_round();
    plan.send(plan.ahead(distance), scratch(0), {0, packed});
    plan.recv(plan.ahead(-distance), arrivals, {0, packed});
    plan.end_round();
    arrivals = arrivals + packed;
  }
  for (int j = 0; j < plan.size; ++j) plan.copy(travelling[j], output(plan.ahead(-j)));
}

void estimate_all_gather(Estimate& cost) { estimate_bruck_all_gather(cost, false); }

void estimate_all_to_all(Estimate& cost) {
  int scratch_chunks = cost.size / 2;
  for (int distance = 1; distance < cost.size; distance *= 2) scratch_chunks += count_with_bit(cost.size, distance);
  cost.needs(scratch_chunks);
  for (int distance = 1; distance < cost.size; distance *= 2) {
    const double blocks = count_with_bit(cost.size, distance), unpacked = distance == 1 ? cost.size - 1 : 0;
    cost.add({.chunks = blocks, .copied = blocks + unpacked, .remote = cost.any_remote(), .sharers = cost.per_host});
  }
}

constexpr Recipe recipes[] = {
    {.collective = Collective::all_gather, .build = all_gather, .estimate = estimate_all_gather},
    {.collective = Collective::all_to_all, .build = all_to_all, .estimate = estimate_all_to_all},
};

}  // namespace

// Blocks land where they belong. A range that wraps is two messages, which is cheaper than rotating the output.
void bruck_all_gather(Builder& plan, const Team& team) {
  for (int distance = 1; distance < team.size(); distance *= 2) {
    const int count = std::min(distance, team.size() - distance);
    const int receiver = team.rank(team.ahead(-distance)), sender = team.rank(team.ahead(distance));
    for (const Run run : team.blocks(plan.shape, team.me, count)) plan.send(receiver, gathered(plan, run), run);
    for (const Run run : team.blocks(plan.shape, team.ahead(distance), count))
      plan.recv(sender, output(run.first), run);
    plan.end_round();
  }
}

void estimate_bruck_all_gather(Estimate& cost, bool between_hosts) {
  const int members = Level(cost, between_hosts).members;
  for (int distance = 1; distance < members; distance *= 2) {
    const int count = std::min(distance, members - distance);
    const double runs = (between_hosts && !cost.shape.consecutive() ? cost.per_host : 1) + (count > 1 ? 1 : 0);
    const double crossing = cost.shape.consecutive() ? std::min(1.0 * distance, cost.per_host) : cost.per_host;
    cost.add({.sends = runs,
              .receives = runs,
              .chunks = 1.0 * count * cost.size / members / runs,
              .remote = cost.any_remote(),
              .sharers = between_hosts ? 1 : crossing,
              .ranks = 1.0 * members});
  }
}

std::span<const Recipe> bruck_recipes() { return recipes; }

}  // namespace tutti::plan
