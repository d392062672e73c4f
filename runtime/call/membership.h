// Who is in a group.
#pragma once

#include <tutti/tutti.h>

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

namespace tutti {

// Makes a new group's id of random bits. A channel has no room for the top two bits, and odd ids leave the even ones to
// the world and to lanes that derive from a group.
constexpr uint64_t group_id_from(uint64_t bits) { return bits >> 2 | 1; }
// The id under which the watchdog sees a group's GPU collectives.
constexpr uint64_t gpu_lane_id(uint64_t group_id) {
  return (group_id & ~uint64_t{1}) ^ uint64_t { 1 } << 61;
}

struct Membership {
  uint64_t id = 0;  // The same on all members, and never that of another group.
  std::string name;
  std::vector<int> world_ranks;
  int rank = TUTTI_NO_RANK;  // This rank's place in world_ranks.

  int size() const { return static_cast<int>(world_ranks.size()); }
  int world_rank_of(int group_rank) const { return world_ranks[static_cast<size_t>(group_rank)]; }
};

// The members at a distance of a power of two from the one at `place`. Word that each passes on reaches everyone in
// log2(size) hops, by so many paths that dead members do not stop it.
inline std::set<int> neighbours_in(std::span<const int> members, int place) {
  const auto size = static_cast<int>(members.size());
  std::set<int> neighbours;
  for (int distance = 1; distance < size; distance *= 2) {
    neighbours.insert(members[(place + distance) % size]);
    neighbours.insert(members[(place + size - distance) % size]);
  }
  return neighbours;
}

}  // namespace tutti
