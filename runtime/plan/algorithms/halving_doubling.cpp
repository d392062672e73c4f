// Partners split what they hold, and each reduces one half, until a share is left. An all_reduce then retraces the
// steps to gather the shares. It moves as few bytes as a ring, in a logarithmic number of rounds.
#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

// The contributions that `seat` holds before it meets the partner `distance` away. The farthest partner comes first.
uint32_t terms_before(const Team& team, const Fold& fold, int seat, int distance) {
  uint32_t terms = 0;
  for (int other = seat % (2 * distance); other < fold.seats; other += 2 * distance) {
    terms += team.terms(fold.place_of(other), fold.members(other));
  }
  return terms;
}

// How far away the partner is with which an all_reduce exchanges `share` chunks. For a user operator the nearest comes
// first, so that every sum is of neighbouring ranks.
int distance_for(int share, int seats, Operator op) { return op == Operator::built_in ? share : seats / 2 / share; }

void all_reduce(Builder& plan) {
  const Team team = in_rank_order(plan);
  const Fold fold(plan.size);
  const Run all{0, fold.seats};
  plan.cut_into(fold.seats);
  if (fold.sits_out(plan.rank)) {
    plan.send(plan.rank - 1, input(0), all);
    plan.end_round();
    return plan.recv(plan.rank - 1, output(0), all);
  }
  Chunk sums = input(0);
  if (fold.stands_in(plan.rank)) {
    plan.recv_reduce(plan.rank + 1, 1, {sums}, output(0), all);
    plan.end_round();
    sums = output(0);
  }
  const int seat = fold.seat_of(plan.rank);
  int mine = 0;  // The first chunk of what it holds.
  for (int share = fold.seats / 2; share > 0; share /= 2) {
    const int distance = distance_for(share, fold.seats, plan.op), peer = fold.place_of(seat ^ distance);
    const auto terms_of = [&](int holder) {
      if (plan.op == Operator::built_in) return terms_before(team, fold, holder, distance);
      return static_cast<uint32_t>(fold.members(holder & -distance, distance));
    };
    if ((seat & distance) != 0) mine += share;
    const int theirs = mine ^ share;
    plan.send(peer, sums + theirs, {theirs, share});
    plan.recv_reduce(peer, terms_of(seat ^ distance), {sums + mine, terms_of(seat)}, output(mine), {mine, share});
    plan.end_round();
    sums = output(0);
  }
  for (int share = 1; share < fold.seats; share *= 2) {
    const int peer = fold.place_of(seat ^ distance_for(share, fold.seats, plan.op)), theirs = mine ^ share;
    plan.send(peer, output(mine), {mine, share});
    plan.recv(peer, output(theirs), {theirs, share});
    plan.end_round();
    mine &= ~share;
  }
  if (fold.stands_in(plan.rank)) plan.send(plan.rank + 1, output(0), all);
}

// Where a rank keeps the blocks of a reduce_scatter: in rank order, from `first_block` on.
struct Store {
  Buffer buffer;
  int first_block = 0;

  Chunk at(int block) const { return {buffer, static_cast<uint32_t>(block - first_block)}; }
};

// Where the sums of `runs` go: to the output once only the rank's own block is left, else to scratch.
Store store_for(const Builder& plan, const Store& current, const std::vector<Run>& runs) {
  if (runs.size() == 1 && runs[0].count == 1) return {Buffer::output, plan.rank};
  return current.buffer == Buffer::scratch ? current : Store{Buffer::scratch, runs[0].first};
}

// The part of a member that leaves its work to the one before it.
Store sit_out(Builder& plan, const Team& team, const Store& source) {
  const int partner = team.rank(team.me - 1);
  const std::vector<Run> mine = team.blocks(plan.shape, team.me);
  const Store sums = store_for(plan, source, mine);
  plan.send(partner, source.at(0), {0, plan.size});
  plan.end_round();
  for (const Run run : mine) plan.recv(partner, sums.at(run.first), run);
  plan.end_round();
  return sums;
}

Store halve(Builder& plan, const Team& team, const Fold& fold, Store sums) {
  if (fold.stands_in(team.me)) {
    plan.recv_reduce(team.rank(team.me + 1), team.terms(team.me + 1), {sums.at(0), team.terms(team.me)}, scratch(0),
                     {0, plan.size});
    plan.end_round();
    sums = {Buffer::scratch};
  }
  const int seat = fold.seat_of(team.me);
  for (int distance = fold.seats / 2; distance > 0; distance /= 2) {
    const auto kept_by = [&](int keeper) {
      const int first_seat = keeper & -distance;
      return team.blocks(plan.shape, fold.place_of(first_seat), fold.members(first_seat, distance));
    };
    const int peer_seat = seat ^ distance, peer = team.rank(fold.place_of(peer_seat));
    const uint32_t own_terms = terms_before(team, fold, seat, distance);
    const uint32_t peer_terms = terms_before(team, fold, peer_seat, distance);
    const std::vector<Run> mine = kept_by(seat);
    const Store next = store_for(plan, sums, mine);
    for (const Run run : kept_by(peer_seat)) plan.send(peer, sums.at(run.first), run);
    for (const Run run : mine)
      plan.recv_reduce(peer, peer_terms, {sums.at(run.first), own_terms}, next.at(run.first), run);
    plan.end_round();
    sums = next;
  }
  if (fold.stands_in(team.me)) {
    for (const Run run : team.blocks(plan.shape, team.me + 1))
      plan.send(team.rank(team.me + 1), sums.at(run.first), run);
  }
  return sums;
}

void reduce_scatter(Builder& plan) { halving_reduce_scatter(plan, in_rank_order(plan), Buffer::input); }

void estimate_all_reduce(Estimate& cost) {
  const Level level(cost, false);
  const int seats = Fold(cost.size).seats;
  cost.needs(cost.landing(seats < cost.size ? seats : seats / 2), seats);
  cost.add(level.fold(seats, seats));
  for (int share = 1; share < seats; share *= 2) {
    // The way there and the way back, of which only the first reduces.
    cost.add(level.at(distance_for(share, seats, cost.op),
                      {.times = 2, .chunks = 1.0 * share, .reduced = share / 2.0, .ranks = 1.0 * seats}));
  }
  cost.add(level.fold(seats, 0));
}

void estimate_reduce_scatter(Estimate& cost) {
  cost.needs(cost.size == 2 ? 0 : Fold(cost.size).pairs == 0 ? cost.size / 2 : cost.size);
  estimate_halving_reduce_scatter(cost, false);
}

constexpr Recipe recipes[] = {
    {.collective = Collective::all_reduce,
     .build = all_reduce,
     .estimate = estimate_all_reduce,
     .op = Operator::user_ordered},
    {.collective = Collective::reduce_scatter, .build = reduce_scatter, .estimate = estimate_reduce_scatter},
};

}  // namespace

void halving_reduce_scatter(Builder& plan, const Team& team, Buffer source) {
  const Fold fold(team.size());
  const Store sums = fold.sits_out(team.me) ? sit_out(plan, team, {source}) : halve(plan, team, fold, {source});
  hand_out_blocks(plan, team, [&](int block) { return sums.at(block); });
}

void hand_out_blocks(Builder& plan, const Team& team, const std::function<Chunk(int)>& sum_of) {
  for (const Run run : team.blocks(plan.shape, team.me)) {
    for (int rank = run.first; rank < run.first + run.count; ++rank) {
      if (rank != plan.rank) plan.send(rank, sum_of(rank), {rank});
    }
  }
  plan.copy(sum_of(plan.rank), output(0), {plan.rank});
  plan.end_round();
}

void estimate_halving_reduce_scatter(Estimate& cost, bool between_hosts) {
  const Level level(cost, between_hosts);
  const int seats = Fold(level.members).seats;
  cost.add(level.fold(cost.size, cost.size));
  for (int distance = 1; distance < seats; distance *= 2) {
    // The first seats stand for the most members.
    const double blocks = 1.0 * Fold(level.members).members(0, distance) * cost.size / level.members;
    const double runs = between_hosts ? cost.runs_of_hosts(distance) : 1;
    cost.add(level.at(distance, {.sends = runs,
                                 .receives = runs,
                                 .chunks = blocks / runs,
                                 .reduced = blocks,
                                 .ranks = 1.0 * seats,
                                 .remote_peers = 1}));
  }
  cost.add(level.fold(1.0 * cost.size / level.members, 0));
}

std::span<const Recipe> halving_doubling_recipes() { return recipes; }

}  // namespace tutti::plan
