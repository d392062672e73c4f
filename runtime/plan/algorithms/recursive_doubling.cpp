// Ranks exchange all that they have with a partner 1, 2, 4, ... seats away. In a scan, sums only go up the ranks.
#include <algorithm>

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

// An exclusive scan moves every input one rank up, and is then a scan that starts at rank 1.
void scan(Builder& plan) {
  const int first = plan.collective == Collective::exclusive_scan ? 1 : 0;
  Operand sum{input(0)};
  // Returns where the round's sum lands, which is not where its operand is being sent from.
  const auto send_up = [&](int distance) {
    if (plan.rank + distance >= plan.size) return output(0);
    plan.send(plan.rank + distance, sum.chunk);
    return plan.same_memory(sum.chunk, output(0)) ? scratch(0) : output(0);
  };
  if (first == 1) {
    sum = {send_up(1)};
    if (plan.rank == 0) return;
    plan.recv(plan.rank - 1, sum.chunk);
    plan.end_round();
  }
  for (int distance = 1; distance < plan.size - first; distance *= 2) {
    const Chunk landing = send_up(distance);
    if (const int peer = plan.rank - distance; peer >= first) {
      const auto peer_terms = static_cast<uint32_t>(std::min(distance, peer - first + 1));
      plan.recv_reduce(peer, peer_terms, sum, landing);
      sum = {landing, sum.terms + peer_terms};
    }
    plan.end_round();
  }
  plan.deliver(sum, output(0));
}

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

void estimate_scan(Estimate& cost) {
  const int first = cost.collective == Collective::exclusive_scan ? 1 : 0;
  const double forwards = cost.size > 2 ? 1 : 0;
  // Only a rank that adds and then sends needs a chunk for each.
  cost.needs(cost.size - first > 2 ? 1 + cost.landing(1) : std::max(forwards, cost.landing(cost.size - first - 1)));
  const auto add_round = [&](int distance, double reduced) {
    const double crossing = cost.shape.consecutive() ? std::min(1.0 * distance, cost.per_host) : cost.per_host;
    cost.add({.sends = forwards,
              .reduced = reduced,
              .remote = cost.any_remote(),
              .sharers = crossing,
              .ranks = 1.0 * cost.size - distance});
  };
  if (first == 1) add_round(1, cost.size == 2 ? 1 : 0);
  for (int distance = 1; distance < cost.size - first; distance *= 2) add_round(distance, 1);
}

constexpr Recipe recipes[] = {
    {.collective = Collective::all_reduce,
     .build = all_reduce,
     .estimate = estimate_all_reduce,
     .op = Operator::user_ordered},
    {.collective = Collective::all_gather, .build = all_gather, .estimate = estimate_all_gather},
    {.collective = Collective::barrier, .build = barrier, .estimate = estimate_barrier},
    {.collective = Collective::scan, .build = scan, .estimate = estimate_scan, .op = Operator::user_ordered},
    {.collective = Collective::exclusive_scan, .build = scan, .estimate = estimate_scan, .op = Operator::user_ordered},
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
  const bool is_built_in = plan.op == Operator::built_in;
  Operand sum{own, team.terms(team.me)};
  const auto add_sum_of = [&](int peer, uint32_t peer_terms, bool is_sending) {
    const Chunk landing = is_built_in && exchanges_left % 2 == 1 ? scratch(0) : output(0);
    if (is_built_in && !(is_sending && plan.same_memory(sum.chunk, landing))) {
      plan.recv_reduce(peer, peer_terms, sum, landing);
    } else {
      Operand operands[] = {sum, {scratch(0), peer_terms}};
      if (peer < plan.rank) std::swap(operands[0], operands[1]);
      plan.recv(peer, scratch(0));
      plan.end_round();
      plan.reduce(operands, landing);
    }
    plan.end_round();
    sum = {landing, sum.terms + peer_terms};
  };
  if (fold.stands_in(team.me)) add_sum_of(team.rank(team.me + 1), team.terms(team.me + 1), false);
  for (int distance = 1; distance < fold.seats; distance *= 2) {
    --exchanges_left;
    const int peer_seat = fold.seat_of(team.me) ^ distance, first_seat = peer_seat & -distance;
    const int peer = team.rank(fold.place_of(peer_seat));
    plan.send(peer, sum.chunk);
    add_sum_of(peer, team.terms(fold.place_of(first_seat), fold.members(first_seat, distance)), true);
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
