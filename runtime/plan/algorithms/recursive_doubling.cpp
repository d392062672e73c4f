// Ranks exchange all that they have with a partner 1, 2, 4, ... seats away.
#include "plan/algorithms/stages.h"

namespace tutti::plan {
namespace {

void all_reduce(Builder& plan) { doubling_all_reduce(plan, in_rank_order(plan), input(0)); }

void all_gather(Builder& plan) {
  const Fold fold(plan.size);
  const Run own{plan.rank}, all{0, plan.size};
  if (fold.sits_out(plan.rank)) {
    plan.send(plan.rank - 1, input(0), own);
    plan.end_round();
    return plan.recv(plan.rank - 1, output(0), all);
  }
  plan.copy(input(0), output(plan.rank), own);
  if (fold.stands_in(plan.rank)) {
    plan.recv(plan.rank + 1, output(plan.rank + 1), {plan.rank + 1});
    plan.end_round();
  }
  const int seat = fold.seat_of(plan.rank);
  for (int distance = 1; distance < fold.seats; distance *= 2) {
    const auto held_by = [&](int holder) {
      const int first_seat = holder & -distance;
      return Run{fold.place_of(first_seat), fold.members(first_seat, distance)};
    };
    const int peer = fold.place_of(seat ^ distance);
    const Run mine = held_by(seat), theirs = held_by(seat ^ distance);
    plan.send(peer, gathered(plan, mine), mine);
    plan.recv(peer, output(theirs.first), theirs);
    plan.end_round();
  }
  if (fold.stands_in(plan.rank)) plan.send(plan.rank + 1, output(0), all);
}

void barrier(Builder& plan) { disseminate(plan, in_rank_order(plan)); }

void estimate_all_reduce(Estimate& cost) {
  cost.needs(1);
  estimate_doubling_all_reduce(cost, false);
}

void estimate_all_gather(Estimate& cost) {
  const Level level(cost, false);
  const int seats = Fold(cost.size).seats;
  cost.add(level.fold(1, 0));
  for (int distance = 1; distance < seats; distance *= 2) {
    // The first seats stand for the most ranks.
    cost.add(level.at(distance, {.chunks = 1.0 * Fold(cost.size).members(0, distance), .ranks = 1.0 * seats}));
  }
  cost.add(level.fold(cost.size, 0));
}

void estimate_barrier(Estimate& cost) { estimate_dissemination(cost, false); }

constexpr Recipe recipes[] = {
    {.collective = Collective::all_reduce, .build = all_reduce, .estimate = estimate_all_reduce},
    {.collective = Collective::all_gather, .build = all_gather, .estimate = estimate_all_gather},
    {.collective = Collective::barrier, .build = barrier, .estimate = estimate_barrier},
};

}  // namespace

void doubling_all_reduce(Builder& plan, const Team& team, Chunk own) {
  const Fold fold(team.size());
  if (fold.sits_out(team.me)) {
    plan.send(team.rank(team.me - 1), own);
    plan.end_round();
    plan.recv(team.rank(team.me - 1), output(0));
    return plan.end_round();
  }
  // A sum cannot land where its operand is being sent from, so it alternates and ends in the output.
  int exchanges_left = std::countr_zero(static_cast<unsigned>(fold.seats));
  const auto landing = [&] { return exchanges_left % 2 == 0 ? output(0) : scratch(0); };
  Operand sum{own, team.terms(team.me)};
  if (fold.stands_in(team.me)) {
    plan.recv_reduce(team.rank(team.me + 1), team.terms(team.me + 1), sum, landing());
    plan.end_round();
    sum = {landing(), team.terms(team.me, 2)};
  }
  for (int distance = 1; distance < fold.seats; distance *= 2) {
    --exchanges_left;
    const int peer_seat = fold.seat_of(team.me) ^ distance, first_seat = peer_seat & -distance;
    const int peer = team.rank(fold.place_of(peer_seat));
    const uint32_t peer_terms = team.terms(fold.place_of(first_seat), fold.members(first_seat, distance));
    plan.send(peer, sum.chunk);
    if (plan.same_memory(sum.chunk, landing())) {
      const Operand operands[] = {sum, {scratch(0), peer_terms}};
      plan.recv(peer, scratch(0));
      plan.end_round();
      plan.reduce(operands, landing());
    } else {
      plan.recv_reduce(peer, peer_terms, sum, landing());
    }
    plan.end_round();
    sum = {landing(), sum.terms + peer_terms};
  }
  if (fold.stands_in(team.me)) plan.send(team.rank(team.me + 1), output(0));
  plan.end_round();
}

void estimate_doubling_all_reduce(Estimate& cost, bool between_hosts) {
  const Level level(cost, between_hosts);
  const int seats = Fold(level.members).seats;
  cost.add(level.fold(1, 1));
  for (int distance = 1; distance < seats; distance *= 2) {
    cost.add(level.at(distance, {.reduced = 1, .ranks = 1.0 * seats}));
  }
  cost.add(level.fold(1, 0));
}

void disseminate(Builder& plan, const Team& team) {
  for (int distance = 1; distance < team.size(); distance *= 2) {
    plan.send(team.rank(team.ahead(distance)), input(0));
    plan.recv(team.rank(team.ahead(-distance)), output(0));
    plan.end_round();
  }
}

void estimate_dissemination(Estimate& cost, bool between_hosts) {
  const int members = Level(cost, between_hosts).members;
  const double rounds = std::bit_width(static_cast<unsigned>(members - 1));
  cost.add({.times = rounds, .chunks = 0, .remote = cost.any_remote(), .ranks = 1.0 * members});
}

std::span<const Recipe> recursive_doubling_recipes() { return recipes; }

}  // namespace tutti::plan
