#include "mpi_star.h"

#include <mpi.h>

namespace {

#ifdef OPEN_MPI
constexpr bool kIsOpenMpi = true;
#else
constexpr bool kIsOpenMpi = false;
#endif

int own_rank = 0;
int world_size = 0;

void start(int* rank, int* size) {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world_size);
  *rank = own_rank;
  *size = world_size;
}

void tell_all(char* text, size_t bytes) {
  const int count = static_cast<int>(bytes);
  if (own_rank != 0) {
    MPI_Recv(text, count, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return;
  }
  // Synchronous, because rank 0 then leaves MPI, and a buffered message would not move on.
  for (int rank = 1; rank < world_size; ++rank) MPI_Ssend(text, count, MPI_BYTE, rank, 0, MPI_COMM_WORLD);
}

void finish() { MPI_Finalize(); }

}  // namespace

extern "C" __attribute__((visibility("default")))
const tutti::report::MpiStar tutti_report_mpi_star{kIsOpenMpi, start, tell_all, finish};
