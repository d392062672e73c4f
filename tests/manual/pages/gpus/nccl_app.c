/* The reader's own program in docs/gpus.md, which knows only MPI, CUDA and NCCL. It fails unless its sum is right. */
#include <mpi.h>
#include <nccl.h>
#include <stdio.h>

/* CUDA and NCCL both give 0 for success. */
static void check(int result) {
  if (result == 0) return;
  fprintf(stderr, "A call gave %d. %s\n", result, ncclGetLastError(NULL));
  MPI_Abort(MPI_COMM_WORLD, 1);
}

int main(int argc, char** argv) {
  int rank = 0;
  int size = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  check(cudaSetDevice(rank));

  ncclUniqueId id;
  ncclComm_t comm = NULL;
  if (rank == 0) check(ncclGetUniqueId(&id));
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  check(ncclCommInitRank(&comm, size, id, rank));

  int value = rank + 1;
  void* on_gpu = NULL;
  check(cudaMalloc(&on_gpu, sizeof value));
  check(cudaMemcpy(on_gpu, &value, sizeof value, cudaMemcpyHostToDevice));
  check(ncclAllReduce(on_gpu, on_gpu, 1, ncclInt, ncclSum, comm, NULL));
  check(cudaMemcpy(&value, on_gpu, sizeof value, cudaMemcpyDeviceToHost));

  check(ncclCommDestroy(comm));
  MPI_Finalize();
  return value == size * (size + 1) / 2 ? 0 : 1;
}
