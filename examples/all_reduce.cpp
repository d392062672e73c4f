#include <cstdio>
#include <tutti/tutti.hpp>
#include <vector>

int main() {
  const tutti::Session session;  // Joins the ranks that mpirun started.
  const tutti::Group world = tutti::world();

  std::vector<int> values(1000, world.rank() + 1);
  world.all_reduce(values, TUTTI_SUM);

  const int expected = world.size() * (world.size() + 1) / 2;
  std::printf("rank %d of %d: the sum is %d\n", world.rank(), world.size(), values[0]);
  return values == std::vector<int>(1000, expected) ? 0 : 1;
}
