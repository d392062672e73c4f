// Under mpirun: what tutti_init adds to MPI_Init, and a rank's descriptors after an all-reduce. The worst rank counts.
#include <nlohmann/json.hpp>

#include "beside_mpi.h"
#include "scale/usage.h"

using namespace tutti::test;

int main() {
  const double own_mpi_seconds = seconds_of([] { MPI_Init(nullptr, nullptr); });
  const World world;
  // Also a barrier, so that the wait for a late MPI_Init is not charged to Tutti.
  const double mpi_seconds = most_of(own_mpi_seconds);
  const double mpi_descriptors = most_of(static_cast<double>(Usage::now().descriptors));
  const double tutti_seconds = most_of(seconds_of([] { require_ok(tutti_init(nullptr)); }));
  check_all_reduce(world, tutti_world());
  MPI_Barrier(MPI_COMM_WORLD);
  const double descriptors = most_of(static_cast<double>(Usage::now().descriptors));
  if (world.rank == 0) {
    const nlohmann::json figures{{"ranks", world.size},
                                 {"mpi_init_s", mpi_seconds},
                                 {"tutti_init_s", tutti_seconds},
                                 {"descriptors", descriptors},
                                 {"descriptors_before_tutti", mpi_descriptors}};
    fmt::print("{}\n", figures.dump());
  }
  require_ok(tutti_finalize());
  MPI_Finalize();
}
