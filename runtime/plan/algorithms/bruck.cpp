// Bruck's exchanges: peers 1, 2, 4, ... ranks away, in ceil(log2(size)) rounds for any size. All-gather and
// reduce-scatter move no more bytes than a ring, and one after the other they are an all-reduce.
#include <algorithm>

#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

// The chunks that belong to `count` members from `first` on, round the team.
using Shares = std::function<std::vector<Run>(int first, int count)>;

// Chunks land where they belong. A range that wraps is two messages, which is cheaper than rotating the output.
void spread(Builder& plan, const Team& team, const Shares& shares, const std::function<Chunk(Run)>& held_at) {
  for (int distance = 1; distance < team.size(); distance *= 2) {
    const int count = std::min(distance, team.size() - distance);
    const int receiver = team.rank(team.ahead(-distance)), sender = team.rank(team.ahead(distance));
    for (const Run run : shares(team.me, count)) plan.send(receiver, held_at(run), run);
    for (const Run run : shares(team.ahead(distance), count)) plan.recv(sender, output(run.first), run);
    plan.end_round();
  }
}

// The contributions of `count` members, `stride` apart and going back from `place`.
uint32_t strided_terms(const Team& team, int place, int count, int stride) {
  if (!team.terms_before) return static_cast<uint32_t>(count);
  uint32_t terms = 0;
  for (int i = 0; i < count; ++i) terms += team.terms((place - i * stride + team.size()) % team.size());
  return terms;
}

// spread() backwards, which leaves each member the sum of its own share. Before the round at some distance, a member's
// sum for the member `ahead` of it holds the terms of every 2 * distance-th member, back to just after that one. Their
// number changes at one place only, so a message is cut in two there. sum_at() is told whether it is the final sum.
void collect(Builder& plan, const Team& team, const Shares& shares, Buffer source,
             const std::function<Chunk(int chunk, bool is_final)>& sum_at) {
  const int members = team.size();
  for (int distance = static_cast<int>(std::bit_floor(members - 1u)); distance > 0; distance /= 2) {
    const int count = std::min(distance, members - distance), cut = members % distance, stride = 2 * distance;
    const auto summands = [&](int ahead) { return (members - ahead + stride - 1) / stride; };
    const auto held_at = [&](int ahead, Run run) {
      return summands(ahead) == 1 ? Chunk{source} + run.first : sum_at(run.first, false);
    };
    const int receiver = team.rank(team.ahead(distance)), sender = team.ahead(-distance);
    for (const Run part : {Run{0, cut}, Run{cut, count - cut}}) {
      if (part.count == 0) continue;
      const int own = part.first, passed = part.first + distance;
      const uint32_t own_terms = strided_terms(team, team.me, summands(own), stride);
      const uint32_t peer_terms = strided_terms(team, sender, summands(passed), stride);
      for (const Run run : shares(team.ahead(passed), part.count)) plan.send(receiver, held_at(passed, run), run);
      for (const Run run : shares(team.ahead(own), part.count)) {
        plan.recv_reduce(team.rank(sender), peer_terms, {held_at(own, run), own_terms},
                         sum_at(run.first, distance == 1), run);
      }
    }
    plan.end_round();
  }
}

Shares blocks_of(const Builder& plan, const Team& team) {
  return [&](int first, int count) { return team.blocks(plan.shape, first, count); };
}

void all_reduce(Builder& plan) {
  plan.cut_into(plan.size);
  bruck_all_reduce(plan, in_host_order(plan), Buffer::input, 0);
}

void reduce_scatter(Builder& plan) { bruck_reduce_scatter(plan, in_rank_order(plan), Buffer::input); }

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

// The rounds of spread(), or of collect() where they reduce.
void estimate_rounds(Estimate& cost, bool between_hosts, bool reduces, bool of_blocks, int rails = 1) {
  const int members = Level(cost, between_hosts).members;
  const double share = of_blocks ? 1.0 * cost.size / members : 1;
  // The fullest host's blocks are in some message of every round.
  const double surplus = between_hosts && of_blocks ? cost.per_host - share : 0;
  for (int distance = 1; distance < members; distance *= 2) {
    const int count = std::min(distance, members - distance), cut = members % distance;
    const int parts = reduces && cut > 0 && cut < count ? 2 : 1;
    const double runs_in_part = between_hosts && of_blocks ? cost.runs_of_hosts(1.0 * count / parts) : 1;
    const double runs = parts * runs_in_part + (count > parts ? 1 : 0);
    const bool hosts_in_order = cost.shape.consecutive() || !of_blocks;
    const double crossing = hosts_in_order ? std::min(1.0 * distance, cost.per_host) : cost.per_host;
    cost.add({.sends = runs,
              .receives = runs,
              .chunks = (count * share + surplus) / runs,
              .reduced = reduces ? count * share : 0,
              .remote = cost.any_remote(),
              .sharers = between_hosts ? rails : crossing,
              .ranks = 1.0 * members * rails,
              .remote_peers = 1});
  }
}

void estimate_all_reduce(Estimate& cost) {
  cost.needs(0, cost.size);
  estimate_bruck_all_reduce(cost, false);
}

void estimate_reduce_scatter(Estimate& cost) {
  const int farthest = static_cast<int>(std::bit_floor(cost.size - 1u));
  const int most_blocks = std::max(cost.size - farthest, farthest / 2);
  cost.needs((cost.size == 2 ? 0 : most_blocks) + cost.landing(most_blocks));
  estimate_bruck_reduce_scatter(cost, false);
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
  cost.takes_steps(scratch_chunks + cost.size);
}

constexpr Recipe recipes[] = {
    {.collective = Collective::all_reduce, .build = all_reduce, .estimate = estimate_all_reduce},
    {.collective = Collective::reduce_scatter,
     .build = reduce_scatter,
     .estimate = estimate_reduce_scatter,
     .op = Operator::user_commutative},
    {.collective = Collective::all_gather, .build = all_gather, .estimate = estimate_all_gather},
    {.collective = Collective::all_to_all, .build = all_to_all, .estimate = estimate_all_to_all},
};

}  // namespace

void bruck_all_gather(Builder& plan, const Team& team) {
  spread(plan, team, blocks_of(plan, team), [&](Run run) { return gathered(plan, run); });
}

void bruck_reduce_scatter(Builder& plan, const Team& team, Buffer source) {
  const bool stands_alone = team.terms(team.me) == 1;
  const auto sum_at = [&](int block, bool is_final) {
    if (is_final && stands_alone) return output(0);
    // A rank sums only blocks that follow its own, at most half of them. A leader sums where its host's sums are.
    return scratch(team.of_hosts ? block : (block - plan.rank + plan.size) % plan.size);
  };
  collect(plan, team, blocks_of(plan, team), source, sum_at);
  hand_out_blocks(plan, team, [&](int block) { return sum_at(block, true); });
}

void bruck_all_reduce(Builder& plan, const Team& team, Buffer source, int first_chunk) {
  const Shares shares = [&](int first, int count) {
    std::vector<Run> runs = team.places(first, count);
    for (Run& run : runs) run.first += first_chunk;
    return runs;
  };
  collect(plan, team, shares, source, [](int chunk, bool /*is_final*/) { return output(chunk); });
  spread(plan, team, shares, [](Run run) { return output(run.first); });
}

void estimate_bruck_all_gather(Estimate& cost, bool between_hosts) {
  estimate_rounds(cost, between_hosts, false, true);
}

void estimate_bruck_reduce_scatter(Estimate& cost, bool between_hosts) {
  estimate_rounds(cost, between_hosts, true, true);
}

void estimate_bruck_all_reduce(Estimate& cost, bool between_hosts, int rails) {
  for (const bool reduces : {true, false}) estimate_rounds(cost, between_hosts, reduces, false, rails);
}

std::span<const Recipe> bruck_recipes() { return recipes; }

}  // namespace tutti::plan
