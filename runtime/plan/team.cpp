#include "plan/team.h"

#include <algorithm>

namespace tutti::plan {
namespace {

// A host's ranks, with `first_rank` moved to the front if it is among them.
struct LeaderFirst {
  LeaderFirst(const Shape& shape, int host, int first_rank)
      : ranks(shape.ranks_on(host)), leader(shape.host_of(first_rank) == host ? ranks.index_of(first_rank) : 0) {}

  RankList ranks;
  int leader;

  int size() const { return static_cast<int>(ranks.size()); }
  int rank(int place) const { return ranks[place == 0 ? leader : place <= leader ? place - 1 : place]; }
  int place_of(int rank) const {
    const int index = ranks.index_of(rank);
    return index == leader ? 0 : index < leader ? index + 1 : index;
  }
};

// A host's ring, turned to start at `first_rank` if it is there.
struct TurnedRing {
  TurnedRing(const Shape& shape, int host, int first_rank)
      : ranks(shape.ring_on(host)), start(shape.host_of(first_rank) == host ? ranks.index_of(first_rank) : 0) {}

  RankList ranks;
  int start;

  int size() const { return static_cast<int>(ranks.size()); }
  int rank(int place) const { return ranks[(start + place) % size()]; }
  int place_of(int rank) const { return (ranks.index_of(rank) - start + size()) % size(); }
};

// Everyone, host after host from `first_rank`'s on, and each host in that Order.
template <typename Order>
Team host_after_host(const Builder& plan, int first_rank) {
  const Shape& shape = plan.shape;
  const int first_host = shape.host_of(first_rank), skipped = shape.ranks_before(first_host);
  const int own = shape.host_of(plan.rank);
  const int own_start = (shape.ranks_before(own) - skipped + plan.size) % plan.size;
  const auto rank_at = [&shape, first = Order(shape, first_host, first_rank), skipped, first_rank](int place) {
    if (place < first.size()) return first.rank(place);
    const int listed = (place + skipped) % shape.size(), host = shape.host_at(listed);
    return Order(shape, host, first_rank).rank(listed - shape.ranks_before(host));
  };
  return {plan.size, own_start + Order(shape, own, first_rank).place_of(plan.rank), rank_at};
}

// The numbers from `first` on, round a circle of `size`.
std::vector<Run> wrapped(int first, int count, int size) {
  if (first + count <= size) return {{first, count}};
  return {{0, first + count - size}, {first, size - first}};
}

}  // namespace

uint32_t Team::terms(int first, int count) const {
  if (!terms_before) return static_cast<uint32_t>(count);
  const int end = first + count;
  const int sum = end <= size() ? terms_before(end) : terms_before(size()) + terms_before(end - size());
  return static_cast<uint32_t>(sum - terms_before(first));
}

std::vector<Run> Team::places(int first, int count) const { return wrapped(first, count, size()); }

std::vector<Run> Team::blocks(const Shape& shape, int first, int count) const {
  if (!of_hosts || shape.consecutive())
    return wrapped(rank(first), static_cast<int>(terms(first, count)), shape.size());
  std::vector<int> ranks;
  for (int i = 0; i < count; ++i) {
    for (const int one : shape.ranks_on((first + i) % size())) ranks.push_back(one);
  }
  std::sort(ranks.begin(), ranks.end());
  std::vector<Run> runs;
  for (const int block : ranks) {
    if (!runs.empty() && runs.back().first + runs.back().count == block) {
      ++runs.back().count;
    } else {
      runs.push_back({block});
    }
  }
  return runs;
}

Team in_rank_order(const Builder& plan) {
  return {plan.size, plan.rank, [](int place) { return place; }};
}

Team in_host_order(const Builder& plan, int first_rank) { return host_after_host<LeaderFirst>(plan, first_rank); }

Team own_host(const Builder& plan, int first_rank) {
  const LeaderFirst host(plan.shape, plan.shape.host_of(plan.rank), first_rank);
  return {host.size(), host.place_of(plan.rank), [host](int place) { return host.rank(place); }};
}

Team in_ring_order(const Builder& plan, int first_rank) { return host_after_host<TurnedRing>(plan, first_rank); }

Team own_ring(const Builder& plan) {
  const RankList ring = plan.shape.ring_on(plan.shape.host_of(plan.rank));
  return {static_cast<int>(ring.size()), ring.index_of(plan.rank), [ring](int place) { return ring[place]; }};
}

Team host_leaders(const Builder& plan, int first_rank) {
  const Shape& shape = plan.shape;
  const int hosts = shape.host_count(), first_host = shape.host_of(first_rank);
  const auto leader_at = [=, &shape](int place) {
    return place == 0 ? first_rank : shape.ranks_on((first_host + place) % hosts).front();
  };
  const auto ranks_before = [=, &shape](int place) {
    const int host = first_host + place;
    return host / hosts * shape.size() + shape.ranks_before(host % hosts) - shape.ranks_before(first_host);
  };
  return {hosts, (shape.host_of(plan.rank) - first_host + hosts) % hosts, leader_at, ranks_before, true};
}

}  // namespace tutti::plan
