/* Groups from MPI communicators. It is all in this header, so that it compiles against the program's own MPI. */
#ifndef TUTTI_TUTTI_MPI_H
#define TUTTI_TUTTI_MPI_H

#include <mpi.h>
#include <stdlib.h>
#include <tutti/tutti.h>

/* A group with the communicator's ranks, in its order. Every rank of the communicator calls it. Tutti must have been
 * started by MPI, so that its world is MPI_COMM_WORLD. MPI_COMM_NULL and intercommunicators are argument errors. */
static inline tutti_result_t tutti_group_from_mpi(const char* name, MPI_Comm comm, tutti_group_t* out) {
  int is_inter = 1;
  if (comm != MPI_COMM_NULL) MPI_Comm_test_inter(comm, &is_inter);
  if (is_inter) return tutti_group_create(name, NULL, 0, out);

  int size = 0;
  MPI_Comm_size(comm, &size);
  int* world_ranks = (int*)malloc((size_t)size * sizeof(int));
  MPI_Group members;
  MPI_Group world;
  MPI_Comm_group(comm, &members);
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  for (int rank = 0; world_ranks != NULL && rank < size; ++rank) {
    MPI_Group_translate_ranks(members, 1, &rank, world, &world_ranks[rank]);
  }
  MPI_Group_free(&members);
  MPI_Group_free(&world);
  const tutti_result_t result = tutti_group_create(name, world_ranks, size, out);
  free(world_ranks);
  return result;
}

#endif
