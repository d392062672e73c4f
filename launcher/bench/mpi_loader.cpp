// Opens the benchmark's MPI module, so that the command itself runs where there is no MPI.
#include <dlfcn.h>
#include <unistd.h>

#include <stdexcept>

#include "../command.h"
#include "contender.h"
#include "support/environment.h"
#include "support/settings.h"
#include "support/text.h"

namespace tutti::bench {
namespace {

// TUTTI_PLUGIN_PATH comes first, as for the library's modules, so that one build can meet several MPIs.
std::string module_path() {
  for (const std::string& folder : split(Settings(environ, nullptr).text("TUTTI_PLUGIN_PATH"), ':')) {
    std::string path = folder + "/libtutti-bench-mpi.so";
    if (access(path.c_str(), F_OK) == 0) return path;
  }
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&tutti_version), &library) == 0) {
    throw std::runtime_error("cannot find the folder of libtutti.so.");
  }
  const std::string path = library.dli_fname;
  return path.substr(0, path.rfind('/') + 1) + "tutti/libtutti-bench-mpi.so";
}

}  // namespace

std::unique_ptr<Contender> load_mpi_contender() {
  // Never closed: the contender's code and its exceptions live in it.
  void* module = dlopen(module_path().c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module ? dlsym(module, "tutti_bench_new_mpi_contender") : nullptr;
  if (!entry) {
    throw std::runtime_error(std::string("--compare mpi cannot load its module: ") + dlerror() +
                             ". Install Open MPI's development files and build Tutti again.");
  }
  if (!was_started_by_mpi_launcher())
    throw launcher::UsageError("--compare mpi needs an MPI job. Start it with 'mpirun -n 2 tutti bench'.");
  return std::unique_ptr<Contender>(reinterpret_cast<decltype(&tutti_bench_new_mpi_contender)>(entry)());
}

}  // namespace tutti::bench
