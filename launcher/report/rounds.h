// Who meets whom, and in which order. `members` are sorted ranks, among them `own_rank`.
// The members in places i and j meet in round (i + j) mod N. So there are N rounds, nobody has two partners in one, and
// both partners agree on the order without a barrier.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <vector>

namespace tutti::report {

template <typename Filter>
std::vector<int> partners_at(const std::vector<int>& members, int own_rank, Filter wants_distance) {
  const size_t count = members.size();
  const size_t own = std::lower_bound(members.begin(), members.end(), own_rank) - members.begin();
  std::vector<int> partners;
  for (size_t round = 0; round < count; ++round) {
    const size_t other = (round + count - own) % count;
    const size_t ahead = (other + count - own) % count;
    if (ahead != 0 && (wants_distance(ahead) || wants_distance(count - ahead))) partners.push_back(members[other]);
  }
  return partners;
}

inline std::vector<int> all_partners(const std::vector<int>& members, int own_rank) {
  return partners_at(members, own_rank, [](size_t /*distance*/) { return true; });
}

// Those at a distance of a power of two: few, but with many ways around a blocked pair.
inline std::vector<int> neighbours(const std::vector<int>& members, int own_rank) {
  return partners_at(members, own_rank, [](size_t distance) { return std::has_single_bit(distance); });
}

}  // namespace tutti::report
