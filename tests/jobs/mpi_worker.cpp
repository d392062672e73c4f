// A program that starts MPI itself, and counts through the profiling interface the bytes that Tutti hands to it.
// With the argument `absent`, rank 2 never calls init.
#include <mpi.h>
#include <tutti/tutti_mpi.h>
#include <unistd.h>

#include "jobs/report.h"
#include "runtime/exercise.h"

namespace {

long long bytes_through_mpi = 0;

void note(int count, MPI_Datatype type) {
  int bytes = 0;
  PMPI_Type_size(type, &bytes);
  bytes_through_mpi += static_cast<long long>(count) * bytes;
}

}  // namespace

// jobs_test.sh checks that Tutti's MPI module calls no other function that can carry data.
extern "C" {
int MPI_Isend(const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Request* request) {
  note(count, type);
  return PMPI_Isend(data, count, type, peer, tag, comm, request);
}
int MPI_Iallgather(const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count, MPI_Datatype out_type,
                   MPI_Comm comm, MPI_Request* request) {
  note(in_count, in_type);
  return PMPI_Iallgather(in, in_count, in_type, out, out_count, out_type, comm, request);
}
}

int main(int argc, char** argv) {
  using namespace tutti::test;
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (argc == 2) {
    if (rank == 2) sleep(60);
    check(tutti_init(nullptr));
  }

  check(tutti_init(nullptr));
  const long long bytes_of_init = bytes_through_mpi;
  require(bytes_of_init > 0 && bytes_of_init < 4096 ? "" : "init sent " + std::to_string(bytes_of_init) + " bytes");

  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
  tutti_group_t group = nullptr;
  check(tutti_group_from_mpi("half", half, &group));
  int mpi_rank = 0;
  int tutti_rank = 0;
  MPI_Comm_rank(half, &mpi_rank);
  check(tutti_group_rank(group, &tutti_rank));
  require(mpi_rank == tutti_rank ? "" : "the group's order is not the communicator's");
  require(exercise_all(group, {1, 40009}) + exercise_all(tutti_world(), {1, 40009}));
  require(tutti_group_from_mpi("none", MPI_COMM_NULL, &group) == TUTTI_ERROR_ARGUMENT ? "" : "MPI_COMM_NULL was taken");
  check(tutti_finalize());
  require(bytes_through_mpi == bytes_of_init ? "" : "payload went through MPI");

  // Tutti did not start MPI, so it has left it running.
  MPI_Comm_free(&half);
  MPI_Finalize();
  require(tutti_init(nullptr) != TUTTI_SUCCESS ? "" : "init worked after MPI_Finalize");
  std::puts("passed");
}
