#include "bootstrap/mpi_loader.h"

#include <dlfcn.h>

#include "support/module.h"
#include "support/mpi_progress.h"
#include "support/text.h"

namespace tutti {
namespace {

const char* mpi_name(bool is_mpich) { return is_mpich ? "MPICH" : "Open MPI"; }
bool linked_mpi_is_mpich() { return dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world") == nullptr; }

std::vector<std::string> mpi_module_folders(const Settings& settings) {
  return split(settings.text("TUTTI_PLUGIN_PATH"), ':');
}

// Null where the module is missing, or is none.
const MpiModule* adopt_mpi_module(const Module& module) {
  const auto* table = static_cast<const MpiModule*>(module.symbol("tutti_mpi_module"));
  if (table == nullptr) return nullptr;
  set_mpi_progress(table->poll);
  // Now, so that the module learns of an MPI_Finalize that comes during a wait on another thread.
  table->poll();
  return table;
}

bool is_library_loaded(const char* name) {
  void* handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
  if (handle != nullptr) dlclose(handle);
  return handle != nullptr;
}

}  // namespace

void refuse_wrong_launcher(const LaunchedWorld& world, int mpi_world_size) {
  if (mpi_world_size > 1 || (world.size <= 1 && world.rank <= 0)) return;
  // The file tells two releases of one MPI apart. That of the module may be hidden from dlsym.
  Dl_info library{};
  const bool is_known = dladdr(dlsym(RTLD_DEFAULT, "MPI_Initialized"), &library) != 0;
  fail(TUTTI_ERROR_SETTING,
       "init: {} started {} ranks, but this process uses {}, which sees a world of one rank. This is the wrong "
       "launcher: use the mpirun that came with that library, or an srun --mpi= that it supports.",
       launcher_name(world.launcher), world.size > 1 ? std::to_string(world.size) : "several",
       is_known ? fmt::format("{}'s {}", mpi_name(linked_mpi_is_mpich()), library.dli_fname)
                : "the MPI that Tutti was built with");
}

const MpiModule& load_mpi_module(const LaunchedWorld& world, const Settings& settings) {
  const bool linked = dlsym(RTLD_DEFAULT, "MPI_Initialized") != nullptr;
  // A program that has an MPI must get the module of that one. Slurm starts either kind.
  const bool is_mpich = linked ? linked_mpi_is_mpich() : world.prefers_mpich;
  const std::vector<std::string> folders = mpi_module_folders(settings);
  Module module = find_mpi_module(is_mpich, folders);
  if (!module.exists() && !linked && world.launcher != Launcher::mpich && world.launcher != Launcher::open_mpi)
    module = find_mpi_module(!is_mpich, folders);
  if (const MpiModule* table = adopt_mpi_module(module)) return *table;

  if (linked && world.launcher == (is_mpich ? Launcher::open_mpi : Launcher::mpich)) refuse_wrong_launcher(world, 1);
  if (!linked && !module.exists() && !list_modules("libtutti-mpi-", folders).empty()) {
    fail(TUTTI_ERROR_NOT_FOUND,
         "init: {0} started this job, but Tutti was built for {1}. This is the wrong launcher: start the program "
         "with the mpirun of {1}, or build Tutti where {2}'s headers are installed.",
         launcher_name(world.launcher), mpi_name(!is_mpich), mpi_name(is_mpich));
  }
  if (module.exists() && !module) {
    fail(TUTTI_ERROR_NOT_FOUND,
         "This job runs under {0}, but Tutti's module for it does not load: {1}. Put the folder of {0}'s library in "
         "LD_LIBRARY_PATH, or see \"The wheel\" in docs/reference/install.md.",
         mpi_name(is_mpich), module.problem());
  }
  fail(TUTTI_ERROR_NOT_FOUND, "This job runs under {0}, but {1}. Build Tutti where {0}'s headers are installed.",
       mpi_name(is_mpich), module ? module.path() + " is no MPI module" : module.problem());
}

MpisAtHand find_mpis_at_hand(const Settings& settings) {
  const auto is_initialized = reinterpret_cast<int (*)(int*)>(dlsym(RTLD_DEFAULT, "MPI_Initialized"));
  int initialized = 0;
  return {.is_linked = is_initialized != nullptr,
          .is_started = is_initialized != nullptr && is_initialized(&initialized) == 0 && initialized != 0,
          .module_folders = mpi_module_folders(settings)};
}

// By the library's name, since Python's modules keep their symbols to themselves.
void keep_loaded_mpi_moving(const Settings& settings) {
  const bool has_open_mpi = is_library_loaded("libmpi.so.40");
  if (has_open_mpi || is_library_loaded("libmpi.so.12") || is_library_loaded("libmpich.so.12"))
    adopt_mpi_module(find_mpi_module(!has_open_mpi, mpi_module_folders(settings)));
}

}  // namespace tutti
