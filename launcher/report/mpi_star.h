// The table `tutti_report_mpi_star` of a module: MPI, used only between rank 0 and each other rank.
// Tutti's own start under MPI gathers between all pairs, and Open MPI ends the job where one of them is blocked.
#pragma once

#include <cstddef>

namespace tutti::report {

struct MpiStar {
  bool is_open_mpi;
  void (*start)(int* rank, int* size);
  // Rank 0 names the peer, and the others name rank 0. Both wait for the other end.
  void (*send)(int peer, const void* data, size_t bytes);
  void (*receive)(int peer, void* data, size_t bytes);
  // Waits for all ranks.
  void (*finish)();
};

}  // namespace tutti::report
