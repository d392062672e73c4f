// The table `tutti_report_mpi_star` of a module: MPI, used only between rank 0 and each other rank.
// Tutti's own start under MPI gathers between all pairs, and Open MPI ends the job where one of them is blocked.
#pragma once

#include <cstddef>

namespace tutti::report {

struct MpiStar {
  bool is_open_mpi;
  void (*start)(int* rank, int* size);
  // Gives rank 0's bytes to all.
  void (*tell_all)(char* text, size_t bytes);
  // Waits for all ranks.
  void (*finish)();
};

}  // namespace tutti::report
