// Variables that are no settings, such as those of launchers. The library itself reads its own through Settings.
#pragma once

#include <cstdlib>
#include <string>

namespace tutti {

// Empty where it is unset.
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Open MPI's mpirun, MPICH's mpiexec, or srun with PMI or PMIx.
inline bool was_started_by_mpi_launcher() {
  return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr || std::getenv("PMIX_RANK") != nullptr ||
         std::getenv("PMI_SIZE") != nullptr;
}

}  // namespace tutti
