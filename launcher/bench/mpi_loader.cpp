// Opens the benchmark's MPI module, so that the command itself runs where there is no MPI.
#include <stdexcept>

#include "../command.h"
#include "../report/places.h"
#include "contender.h"
#include "support/module.h"

namespace tutti::bench {

std::unique_ptr<Contender> load_mpi_contender() {
  // TUTTI_PLUGIN_PATH comes first, so that one build can meet several MPIs.
  const Module module = Module::find("libtutti-bench-mpi.so", report::module_folders());
  const auto make = module.function<Contender*()>("tutti_bench_new_mpi_contender");
  if (make == nullptr) {
    throw std::runtime_error(
        "--compare mpi cannot load its module: " + (module ? module.path() + " is another library" : module.problem()) +
        ". Install Open MPI's development files and build Tutti again.");
  }
  if (!was_started_by_mpi_launcher())
    throw launcher::UsageError("--compare mpi needs an MPI job. Start it with 'mpirun -n 2 tutti bench'.");
  return std::unique_ptr<Contender>(make());
}

}  // namespace tutti::bench
