// Finds out which launcher there is, and builds its command.
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <set>

#include "../report/places.h"
#include "../words.h"
#include "bootstrap/launch.h"
#include "hosts.h"
#include "job.h"
#include "slurm.h"
#include "support/environment.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

using enum LauncherKind;

// Tutti's own, and those of the libraries under its plugins.
constexpr std::array forwarded_prefixes{"TUTTI_", "NCCL_", "UCX_",   "FI_", "OFI_NCCL_",
                                        "SHARP_", "MLX5_", "RDMAV_", "IBV_"};

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string::npos; }
void append(Arguments& command, const Arguments& words) { command.insert(command.end(), words.begin(), words.end()); }

// Whether mpirun or srun started this process as a rank. Open MPI's mpirun refuses to run there, and srun would put
// the ranks of each copy on all nodes.
bool is_within_rank() {
  // The shell of `srun --pty` is where people start jobs on the whole allocation.
  if (!variable("SLURM_PTY_PORT").empty()) return !variable("OMPI_COMM_WORLD_SIZE").empty();
  return was_started_by_mpi_launcher() || std::atoi(variable("SLURM_STEP_NUM_TASKS").c_str()) > 1;
}

LauncherKind identify(const std::string& path) {
  const std::string version = output_of({path, "--version"}, true);
  if (version.starts_with("slurm")) return slurm;
  if (contains(version, "HYDRA")) return mpich;
  for (const std::string_view mark : {"(Open MPI) ", "(OpenRTE) "}) {
    const size_t at = version.find(mark);
    if (at != std::string::npos) return std::atoi(version.c_str() + at + mark.size()) >= 5 ? open_mpi5 : open_mpi4;
  }
  throw std::runtime_error(
      fmt::format("{} is not the launcher of Open MPI, MPICH or Slurm: its --version says \"{}\". Choose another with "
                  "--launcher.",
                  path, version.substr(0, version.find('\n'))));
}

// Whether libtutti can join a job of that MPI. A child loads the module, since an MPI may install signal handlers.
bool has_module(LauncherKind mpi) {
  std::signal(SIGCHLD, SIG_DFL);  // Ignoring it would discard the status.
  const pid_t child = fork();
  if (child == 0) _exit(find_mpi_module(mpi == mpich, report::module_folders()) ? 0 : 1);
  int status = 1;
  while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status == 0;
}

std::string find_launcher(const std::string& choice) {
  if (choice == "local") return "";
  if (choice == "auto" && !variable("SLURM_JOB_ID").empty() && !find_program("srun").empty())
    return find_program("srun");
  const bool is_mpirun = choice == "auto" || choice == "mpirun";
  std::string path = find_program(is_mpirun ? "mpirun" : choice);
  if (path.empty() && is_mpirun) path = find_program("mpiexec");
  if (!path.empty() || choice == "auto") return path;
  if (is_mpirun || choice == "srun" || contains(choice, "/")) {
    throw std::runtime_error(fmt::format("there is no {} to run. Check PATH, or try --launcher local.", choice));
  }
  refuse_unknown("launcher", choice, {"auto", "mpirun", "srun", "local"});
}

// MPICH and Slurm pass the whole environment on, but Open MPI only what it is told to.
std::set<std::string> forwarded_variables(const Job& job) {
  std::set<std::string> names(job.exported.begin(), job.exported.end());
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name = std::string_view(*entry).substr(0, std::string_view(*entry).find('='));
    const auto begins_name = [&](std::string_view prefix) { return name.starts_with(prefix); };
    if (std::ranges::any_of(forwarded_prefixes, begins_name) || name == "PATH" || name == "LD_LIBRARY_PATH" ||
        name == "PYTHONPATH") {
      names.emplace(name);
    }
  }
  return names;
}

Arguments open_mpi_options(const Job& job) {
  Arguments options{"-n", std::to_string(job.orders.size), "--bind-to", "none"};
  if (geteuid() == 0) options.emplace_back("--allow-run-as-root");
  // Slots have been checked already.
  if (job.hosts.empty()) options.emplace_back("--oversubscribe");
  append(options, job.host_options);
  if (job.oversubscribes) append(options, {"--mca", "mpi_yield_when_idle", "1"});
  if (job.outlives_a_rank() && job.orders.launcher == open_mpi5) {
    // Without the second, a status other than 0 on another host still ends the job.
    append(options, {"--runtime-options", "recoverable,error-nonzero-status=false"});
  }
  if (job.outlives_a_rank() && job.orders.launcher == open_mpi4) {
    append(options, {"--mca", "orte_enable_recovery", "1", "--mca", "orte_abort_on_non_zero_status", "0", "--mca",
                     "orte_allowed_exit_without_sync", "1"});
  }
  for (const std::string& name : forwarded_variables(job)) append(options, {"-x", name});
  return options;
}

Arguments mpich_options(const Job& job) {
  Arguments options{"-genvall", "-bind-to", "none"};
  append(options, job.host_options);
  if (job.outlives_a_rank()) options.emplace_back("-disable-auto-cleanup");
  append(options, {"-n", std::to_string(job.orders.size)});
  return options;
}

// With "none", ranks meet as they do under torchrun.
std::string slurm_mpi_type(const Job& job) {
  const std::string offered = output_of({job.launcher_path, "--mpi=list"}, true);
  if (has_module(open_mpi4) && contains(offered, "pmix")) return "pmix";
  return has_module(mpich) && contains(offered, "pmi2") ? "pmi2" : "none";
}

Arguments slurm_options(const Job& job) {
  Arguments options{fmt::format("--ntasks={}", job.orders.size), "--export=ALL", "--cpu-bind=none", "--input=0"};
  if (variable("SLURM_MPI_TYPE").empty()) options.push_back("--mpi=" + slurm_mpi_type(job));
  // A step hands its own distribution down, and that of a single task is cyclic.
  if (is_within_slurm_step() && job.hosts.empty()) options.emplace_back("--distribution=block");
  append(options, job.host_options);
  if (job.oversubscribes) options.emplace_back("--overcommit");
  if (job.outlives_a_rank()) append(options, {"--kill-on-bad-exit=0", "--wait=0", "--no-kill"});
  if (!job.outlives_a_rank()) options.emplace_back("--kill-on-bad-exit=1");
  return options;
}

Arguments shim_command(const Orders& orders) {
  Arguments command{own_program(), "run", shim_option};
  append(command, encode(orders));
  return command;
}

}  // namespace

void choose_launcher(Job& job, const std::string& choice) {
  const auto remote = std::find_if_not(job.hosts.begin(), job.hosts.end(), is_this_host);
  const bool can_be_local = choice == "auto" && remote == job.hosts.end() && job.launcher_options.empty();
  job.launcher_path = can_be_local && is_within_rank() ? "" : find_launcher(choice);
  LauncherKind kind = job.launcher_path.empty() ? local : identify(job.launcher_path);
  if (can_be_local && kind != slurm && !has_module(kind)) {
    kind = local;
    job.launcher_path.clear();
  }
  if (kind == local && remote != job.hosts.end()) {
    throw std::runtime_error(
        fmt::format("only mpirun or srun can start ranks on {}. Use one of them, or start the ranks yourself around "
                    "'tutti tracker'.",
                    *remote));
  }
  if (kind == local && !job.launcher_options.empty()) throw UsageError("--launcher-option needs mpirun or srun.");
  // The variable is the one by which that mpirun knows.
  if (kind == open_mpi4 && !variable("OMPI_UNIVERSE_SIZE").empty()) {
    throw std::runtime_error(fmt::format(
        "this process is rank {} of an mpirun, within which Open MPI 4 starts no other job. Run 'tutti run' "
        "once, in place of that mpirun, or keep its ranks on this host with --launcher local.",
        printable(variable("OMPI_COMM_WORLD_RANK"))));
  }
  job.orders.launcher = kind;
}

std::vector<Arguments> commands_of(const Job& job) {
  const LauncherKind kind = job.orders.launcher;
  if (kind == local) {
    std::vector<Arguments> commands;
    for (Orders orders = job.orders; orders.rank < orders.size; ++orders.rank) commands.push_back(shim_command(orders));
    return commands;
  }
  Arguments command{job.launcher_path};
  append(command, kind == slurm ? slurm_options(job) : kind == mpich ? mpich_options(job) : open_mpi_options(job));
  append(command, job.launcher_options);
  append(command, shim_command(job.orders));
  return {command};
}

}  // namespace tutti::launcher
