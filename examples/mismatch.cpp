// A bug on purpose: one rank's gradients are two elements short. Every rank gets an error that names it.
#include <cstdio>
#include <tutti/tutti.hpp>
#include <vector>

int main() {
  const tutti::Session session;
  const tutti::Group world = tutti::world();

  std::vector<float> gradients(world.rank() == 2 ? 409598 : 409600);
  try {
    world.all_reduce(gradients, TUTTI_SUM);
  } catch (const tutti::Error& error) {
    // Tutti has already logged error.what(), once for the whole job.
    return error.code() == TUTTI_ERROR_MISMATCH ? 0 : 1;
  }
  std::fputs("The bug is on rank 2, so run this on three ranks or more.\n", stderr);
  return 1;
}
