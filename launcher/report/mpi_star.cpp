#include "mpi_star.h"

#include <mpi.h>

namespace {

#ifdef OPEN_MPI
constexpr bool is_open_mpi = true;
#else
constexpr bool is_open_mpi = false;
#endif

void start(int* rank, int* size) {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, rank);
  MPI_Comm_size(MPI_COMM_WORLD, size);
}

// Synchronous, because the sender then leaves MPI, and a buffered message would not move on.
void send_to(int peer, const void* data, size_t bytes) {
  MPI_Ssend(data, static_cast<int>(bytes), MPI_BYTE, peer, 0, MPI_COMM_WORLD);
}

void receive_from(int peer, void* data, size_t bytes) {
  MPI_Recv(data, static_cast<int>(bytes), MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

void finish() { MPI_Finalize(); }

}  // namespace

extern "C" __attribute__((visibility("default")))
const tutti::report::MpiStar tutti_report_mpi_star{is_open_mpi, start, send_to, receive_from, finish};
