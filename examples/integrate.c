/* The C API: the ranks share the integral of 4 / (1 + x^2) from 0 to 1, which is pi. */
#include <stdio.h>
#include <stdlib.h>
#include <tutti/tutti.h>

static void check(tutti_result_t result) {
  if (result == TUTTI_SUCCESS) return;
  fprintf(stderr, "%s\n", tutti_last_error());
  exit(EXIT_FAILURE);
}

int main(void) {
  int rank = 0;
  int size = 0;
  check(tutti_init(NULL));
  tutti_group_t world = tutti_world();
  check(tutti_group_rank(world, &rank));
  check(tutti_group_size(world, &size));

  int32_t steps = rank == 0 ? 1000000 : 0;
  check(tutti_broadcast(&steps, &steps, 1, TUTTI_INT32, 0, world, NULL));

  double share = 0;
  for (int32_t step = rank; step < steps; step += size) {
    const double x = (step + 0.5) / steps;
    share += 4 / (1 + x * x) / steps;
  }
  double pi = 0;
  check(tutti_all_reduce(&share, &pi, 1, TUTTI_FLOAT64, TUTTI_SUM, world, NULL));

  if (rank == 0) printf("pi is %.10f, from %d ranks\n", pi, size);
  check(tutti_finalize());
  return pi > 3.141592653 && pi < 3.141592654 ? EXIT_SUCCESS : EXIT_FAILURE;
}
