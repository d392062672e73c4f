// Sub-groups: the ranks form a grid of two columns. Rows come from a split, and columns are created by name.
#include <cstdio>
#include <tutti/tutti.hpp>
#include <vector>

int main() {
  const tutti::Session session;
  const tutti::Group world = tutti::world();
  const int me = world.rank();

  // Only the members take part in creating a group, and their order in the list is their order in the group.
  std::vector<int> members;
  for (int rank = world.size() - 1; rank >= 0; --rank) {
    if (rank % 2 == me % 2) members.push_back(rank);
  }
  const tutti::SubGroup column(me % 2 == 0 ? "left" : "right", members);
  const std::vector<int> gathered = column.all_gather(me);

  // Every rank of the parent takes part in a split.
  const tutti::SubGroup row = world.split(me / 2).value();
  const int first_in_row = row.all_reduce(me, TUTTI_MIN);

  std::printf("world rank %d is rank %d of \"%s\", and its row starts at world rank %d\n", me, column.rank(),
              column.name().c_str(), first_in_row);
  const bool right = gathered == members && column.to_world_rank(column.rank()) == me && first_in_row == me / 2 * 2;
  return right ? 0 : 1;
}
