// The ranks that run one stage of an algorithm, so that flat and two-level algorithms share their stages.
//
// The doubling and halving algorithms pay two more rounds for a Fold where the size is no power of two. bruck needs
// none, but cuts a round's message into up to three.
#pragma once

#include <bit>
#include <functional>
#include <vector>

#include "plan/builder.h"

namespace tutti::plan {

// A view of the builder's Shape: it lists nobody, and works each member out when asked.
struct Team {
  struct Member {
    int rank;
    uint32_t terms = 1;  // The contributions that it brings to a reduction.
  };

  int members;
  int me;  // The builder's place among the members, or that of the member which stands for it.
  std::function<int(int place)> rank;
  std::function<int(int place)> terms_before;  // Of the members before a place. Empty where each brings one.
  bool of_hosts = false;                       // Each member stands for all ranks of its host.

  int size() const { return members; }
  // The place `hops` further round the team. A negative number goes back.
  int ahead(int hops) const { return (me + hops + size()) % size(); }
  // The contributions of `count` members from `first` on, round the team.
  uint32_t terms(int first, int count = 1) const;
  // The places of those members, in one run or two.
  std::vector<Run> places(int first, int count) const;
  // The blocks of the ranks that they stand for, in rising runs. For in_rank_order(), and host_leaders() from rank 0.
  std::vector<Run> blocks(const Shape& shape, int first, int count = 1) const;
};

Team in_rank_order(const Builder& plan);
// Everyone, host after host, so that neighbours share a host wherever they can.
Team in_host_order(const Builder& plan, int first_rank = 0);
// The ranks of the builder's host with their leader first: `first_rank` if it is there, else the lowest.
Team own_host(const Builder& plan, int first_rank = 0);
// Everyone, host after host, along each host's ring. The ring of `first_rank`'s host is turned to start there.
Team in_ring_order(const Builder& plan, int first_rank = 0);
// The ranks of the builder's host, along its ring.
Team own_ring(const Builder& plan);
// The leader of each host, starting with `first_rank`.
Team host_leaders(const Builder& plan, int first_rank = 0);

// Fits a team to a power of two: its first members pair up, and the second of a pair leaves its work to the first.
struct Fold {
  explicit Fold(int members)
      : seats(static_cast<int>(std::bit_floor(static_cast<unsigned>(members)))), pairs(members - seats) {}

  int seats;
  int pairs;

  int seat_of(int place) const { return place < 2 * pairs ? place / 2 : place - pairs; }
  int place_of(int seat) const { return seat < pairs ? 2 * seat : seat + pairs; }
  // The members behind `count` seats from `seat` on.
  int members(int seat, int count = 1) const { return place_of(seat + count) - place_of(seat); }
  bool sits_out(int place) const { return place < 2 * pairs && place % 2 == 1; }
  bool stands_in(int place) const { return place < 2 * pairs && place % 2 == 0; }
};

}  // namespace tutti::plan
