// For benchmarks that run under mpirun and use both libraries.
#pragma once

#include <fmt/core.h>
#include <mpi.h>
#include <tutti/tutti.h>

#include <chrono>

namespace tutti::test {

// These two end the job where something is wrong.
inline void require(bool holds, const char* complaint) {
  if (holds) return;
  fmt::print(stderr, "{}\n", complaint);
  MPI_Abort(MPI_COMM_WORLD, 1);
}
inline void require_ok(tutti_result_t result) {
  if (result != TUTTI_SUCCESS) require(false, tutti_last_error());
}

template <typename Work>
double seconds_of(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Over all ranks.
inline double most_of(double own) {
  double most = 0;
  MPI_Allreduce(&own, &most, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return most;
}

struct World {
  int rank = 0;
  int size = 0;

  World() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
  }
  int sum_of_ranks() const { return size * (size - 1) / 2; }
};

inline void check_all_reduce(const World& world, tutti_group_t everyone) {
  int sum = -1;
  require_ok(tutti_all_reduce(&world.rank, &sum, 1, TUTTI_INT32, TUTTI_SUM, everyone, nullptr));
  require(sum == world.sum_of_ranks(), "Tutti's sum is wrong.");
}

}  // namespace tutti::test
