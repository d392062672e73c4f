#include "bootstrap/launch.h"

#include <fcntl.h>

#include <algorithm>
#include <climits>
#include <optional>

#include "bootstrap/lineage.h"
#include "support/node_list.h"
#include "support/secret.h"
#include "support/text.h"

namespace tutti {
namespace {

using Way = LaunchedWorld::Way;

// Below the ports that the kernel hands out.
constexpr int first_slurm_port = 20000;
constexpr int slurm_port_count = 9000;
// Steps from here on are a batch script or salloc's shell.
constexpr int64_t first_special_slurm_step = 0xfffffff0;

// Variables that say "several ranks" from that value on.
constexpr std::pair<const char*, int> signs_of_several[] = {
    {"WORLD_SIZE", 2},           {"RANK", 1},         {"LOCAL_WORLD_SIZE", 2},
    {"LOCAL_RANK", 1},           {"PMI_SIZE", 2},     {"OMPI_COMM_WORLD_SIZE", 2},
    {"OMPI_COMM_WORLD_RANK", 1}, {"PMI_RANK", 1},     {"PMIX_RANK", 1},
    {"SLURM_STEP_NUM_TASKS", 2}, {"SLURM_PROCID", 1}, {"RANK_SIZE", 2},
    {"MS_WORKER_NUM", 2}};

// What one launcher's variables say.
struct LauncherClaim {
  Launcher launcher = Launcher::none;
  int64_t rank = TUTTI_NO_RANK;
  int64_t size = 0;
  size_t age = SIZE_MAX;
  std::string variables;  // Empty where children do not inherit them.
  bool is_unique = false;
  bool gives_mpi = false;
  bool prefers_mpich = false;
};

// A shell at a terminal gives each command a process group, which neither a script nor srun's task has.
bool was_typed_at_terminal() {
  return getpgrp() != getsid(0) && open_descriptor([] { return open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC); });
}

class WorldFinder {
 public:
  WorldFinder(const char* const* overrides, MpisAtHand mpis) : lineage_(overrides), mpis_(std::move(mpis)) {}

  LaunchedWorld find() {
    const LauncherClaim outer = innermost_starter();
    const LauncherClaim ranks = claim_of_rank_variables();
    const Standing standing = compare(ranks, outer);
    const bool ranks_decide =
        standing == Standing::inside || (standing == Standing::same && !can_use_mpi(outer) && can_meet_at_master());
    const LauncherClaim& claim = ranks_decide ? ranks : outer;

    LaunchedWorld world;
    world.launcher = claim.launcher;
    world.prefers_mpich = claim.prefers_mpich;
    world.seat = Seat(claim.variables, claim.is_unique);
    const bool has_own_tracker = lineage_.is_overridden({"TUTTI_TRACKER"}) && is_set("TUTTI_TRACKER");
    world.is_child_of_rank = !has_own_tracker && !claim.variables.empty() && world.seat.is_taken(lineage_.ancestors());
    if (uses_tracker(world, ranks, standing, claim)) {
      world.way = Way::tracker;
      if (standing != Standing::outside) read_place(world, "RANK", "WORLD_SIZE");
    } else if (claim.launcher == Launcher::slurm && claim.size > 1 && is_set("SLURM_PTY_PORT") &&
               was_typed_at_terminal()) {
      fail(TUTTI_ERROR_SETTING,
           "init: this is the shell of `srun --pty` with {0} tasks, and the other tasks do not run what is typed here. "
           "Start the program with `tutti run -n {0}` or `srun --overlap`, or alone with `tutti run --launcher local "
           "-n 1`.",
           claim.size);
    } else if (claim.gives_mpi) {
      world.way = Way::mpi;
      // An MPI that the program has started without a launcher says nothing of what the user wants.
      const bool has_launcher = claim.launcher != Launcher::other_mpi || claim.size > 0;
      world.objection_to_one_rank = objection_to_one_rank(has_launcher ? oldest_age_within(claim) : SIZE_MAX);
      world.rank = static_cast<int>(std::clamp<int64_t>(claim.rank, TUTTI_NO_RANK, INT_MAX));
      world.size = static_cast<int>(std::clamp<int64_t>(claim.size, 0, INT_MAX));
    } else if (claim.launcher == Launcher::slurm) {
      meet_under_slurm(world);
      if (world.way == Way::alone) refuse_signs_of_several(oldest_age_within(claim));
    } else {
      meet_by_rank_variables(world);
      if (world.way == Way::alone && !is_torchrun_within(outer)) refuse_signs_of_several(SIZE_MAX);
    }
    // Any number of processes can be alone.
    if (world.way == Way::alone) {
      world.seat = {};
      world.is_child_of_rank = false;
    }
    return world;
  }

  bool has_tracker_of_outer_job() {
    return is_set("TUTTI_TRACKER") && (came_with_ranks() || seat_at_tracker().is_taken(lineage_.ancestors()));
  }

 private:
  // Of RANK and WORLD_SIZE to the launcher that started the process.
  enum class Standing : uint8_t { outside, same, inside };

  bool is_set(const char* name) { return !lineage_.value(name).empty(); }

  std::optional<int64_t> number(const char* name) { return parse_number<int64_t>(lineage_.value(name)); }

  std::optional<int> checked_number(const char* name, int least, int most) {
    if (!is_set(name)) return {};
    const int64_t value = number(name).value_or(INT64_MIN);
    if (value >= least && value <= most) return static_cast<int>(value);
    fail(TUTTI_ERROR_SETTING, "{}={} is not a number from {} to {}.", name, printable(lineage_.value(name)), least,
         most);
  }

  void read_place(LaunchedWorld& world, const char* rank, const char* size) {
    world.size = checked_number(size, 1, INT_MAX).value_or(0);
    world.rank = checked_number(rank, 0, world.size == 0 ? INT_MAX : world.size - 1).value_or(TUTTI_NO_RANK);
  }

  LauncherClaim make_claim(Launcher launcher, const char* rank, const char* size, Lineage::Names names) {
    return {.launcher = launcher,
            .rank = number(rank).value_or(TUTTI_NO_RANK),
            .size = number(size).value_or(0),
            .age = lineage_.age(names),
            .variables = lineage_.is_overridden(names) ? "" : lineage_.values(names),
            .gives_mpi = launcher != Launcher::slurm && launcher != Launcher::torchrun,
            .prefers_mpich = launcher == Launcher::mpich};
  }

  // An MPI that does not suit its launcher aborts, or runs alone. Of other launchers it is not known which suits.
  bool can_use_mpi(const LauncherClaim& claim) const {
    if (!claim.gives_mpi || mpis_.is_linked || claim.launcher == Launcher::other_mpi) return claim.gives_mpi;
    return mpis_.module_folders && find_mpi_module(claim.prefers_mpich, *mpis_.module_folders);
  }

  // A step inherits the variables of PMI and PMIx from the one in which its srun or sbatch ran.
  bool is_of_other_step(const char* name, const std::string& prefix) {
    const std::string value = lineage_.value(name);
    return !value.empty() && value.starts_with(prefix) &&
           value != fmt::format("{}{}.{}", prefix, lineage_.value("SLURM_JOB_ID"), lineage_.value("SLURM_STEP_ID"));
  }

  LauncherClaim claim_of_slurm() {
    LauncherClaim claim = make_claim(Launcher::slurm, "SLURM_PROCID", slurm_size_name(),
                                     {"SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"});
    claim.is_unique = is_set("SLURM_JOB_ID") && is_set("SLURM_STEP_ID");
    const bool has_pmix = is_set("PMIX_RANK") && !is_of_other_step("PMIX_NAMESPACE", "slurm.pmix.");
    claim.prefers_mpich = !has_pmix && is_set("PMI_SIZE") && !is_of_other_step("PMI_JOBID", "");
    claim.gives_mpi = !has_mpirun_ && (has_pmix || claim.prefers_mpich || mpis_.is_started);
    // The tasks can meet without it.
    claim.gives_mpi = can_use_mpi(claim);
    return claim;
  }

  const char* slurm_size_name() { return is_set("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS"; }

  // A batch script has SLURM_NTASKS too, but is one process.
  bool is_slurm_task() {
    const std::optional<int64_t> step = number("SLURM_STEP_ID");
    if (step && (*step < 0 || *step >= first_special_slurm_step)) return false;
    return is_set("SLURM_STEP_NUM_TASKS") || (step && is_set("SLURM_NTASKS"));
  }

  // The innermost of the launchers that start processes on other hosts.
  LauncherClaim innermost_starter() {
    std::vector<LauncherClaim> claims;
    if (is_set("OMPI_COMM_WORLD_SIZE")) {
      claims.push_back(make_claim(Launcher::open_mpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                  {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_SERVER_URI2"}));
      claims.back().is_unique = is_set("PMIX_SERVER_URI2");
    }
    if (is_set("MPI_LOCALNRANKS") && is_set("PMI_SIZE"))
      claims.push_back(make_claim(Launcher::mpich, "PMI_RANK", "PMI_SIZE", {"PMI_RANK", "PMI_SIZE", "PMI_FD"}));
    has_mpirun_ = !claims.empty();
    if (is_slurm_task()) {
      claims.push_back(claim_of_slurm());
    } else if (!has_mpirun_ && (is_set("PMI_SIZE") || is_set("PMIX_RANK") || mpis_.is_started)) {
      claims.push_back(make_claim(Launcher::other_mpi, is_set("PMI_RANK") ? "PMI_RANK" : "PMIX_RANK", "PMI_SIZE",
                                  {"PMI_RANK", "PMI_SIZE", "PMIX_RANK", "PMIX_NAMESPACE"}));
      if (!is_set("PMI_SIZE") && !is_set("PMIX_RANK")) claims.back().variables.clear();
    }
    has_several_starters_ = claims.size() > 1;
    // Among those of one age, the one whose daemon is there, and otherwise mpirun, which may run within a step.
    const auto depth = [&](const LauncherClaim& claim) {
      return std::pair(claim.age, launcher_of_daemon(claim.age) != claim.launcher);
    };
    return claims.empty() ? LauncherClaim{} : *std::ranges::min_element(claims, {}, depth);
  }

  Launcher launcher_of_daemon(size_t age) {
    const std::string daemon = lineage_.daemon_behind(age);
    if (daemon.empty()) return Launcher::none;
    return daemon == "slurmstepd"        ? Launcher::slurm
           : daemon == "hydra_pmi_proxy" ? Launcher::mpich
                                         : Launcher::open_mpi;
  }

  LauncherClaim claim_of_rank_variables() {
    if (!is_set("RANK") && !is_set("WORLD_SIZE")) return {};
    LauncherClaim claim =
        make_claim(Launcher::torchrun, "RANK", "WORLD_SIZE",
                   {"RANK", "WORLD_SIZE", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"});
    // Programs choose ports of their own, so a new one is no sign of a new launcher.
    claim.age = std::min(lineage_.age({"RANK", "WORLD_SIZE"}), age_of_torchrun());
    if (!claim.variables.empty()) claim.variables += lineage_.values({"MASTER_ADDR", "TUTTI_TRACKER"}, 1);
    // People give every job the same MASTER_PORT, but torchrun holds it, and `tutti run` adds a tracker.
    claim.is_unique = is_torchrun() || (is_set("TUTTI_TRACKER") && can_meet_at_master());
    return claim;
  }

  bool can_meet_at_master() {
    return is_set("RANK") && is_set("WORLD_SIZE") && is_set("MASTER_ADDR") && is_set("MASTER_PORT");
  }
  bool is_torchrun() { return is_set("TORCHELASTIC_RUN_ID") && can_meet_at_master(); }
  // The run id is often "none", but each run has a folder of its own for errors.
  size_t age_of_torchrun() {
    return lineage_.age({"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "TORCHELASTIC_ERROR_FILE"});
  }
  bool is_torchrun_within(const LauncherClaim& starter) {
    return is_torchrun() && (age_of_torchrun() <= starter.age || starter.size == 0);
  }

  Standing compare(const LauncherClaim& ranks, const LauncherClaim& starter) {
    if (ranks.launcher == Launcher::none) return Standing::outside;
    if (starter.launcher == Launcher::none) return Standing::inside;
    // An MPI that starts without a launcher gives itself a PMIx rank.
    if (starter.size == 0 && (can_meet_at_master() || is_set("TUTTI_TRACKER") || (ranks.size > 1 && starter.rank <= 0)))
      return Standing::inside;
    if (ranks.age > starter.age) return Standing::outside;
    const bool would_be_alone = ranks.size == 1 && starter.size > 1;
    const bool may_be_passed_on =
        ranks.age == starter.age &&
        (launcher_of_daemon(starter.age) != Launcher::none || (would_be_alone && lineage_.is_guessed(starter.age - 1)));
    if (is_torchrun_within(starter)) return may_be_passed_on ? Standing::outside : Standing::inside;
    if (!may_be_passed_on && came_with_ranks()) return Standing::inside;
    if ((!is_set("RANK") || ranks.rank == starter.rank) &&
        (!is_set("WORLD_SIZE") || ranks.size == starter.size || starter.size == 0)) {
      return Standing::same;
    }
    if (would_be_alone && starter.gives_mpi && !is_set("TUTTI_TRACKER")) return Standing::outside;
    if (!may_be_passed_on || starter.size == 1)
      return is_set("WORLD_SIZE") || is_set("TUTTI_TRACKER") ? Standing::inside : Standing::outside;
    // Several launches may fill one tracker, which notices where ranks repeat.
    if (is_set("TUTTI_TRACKER") && !can_meet_at_master()) return Standing::inside;
    if (starter.gives_mpi || has_mpirun_ || came_with_ranks()) return Standing::outside;
    fail(TUTTI_ERROR_SETTING,
         "init: srun started this process as task {} of {}, but it has RANK={} and WORLD_SIZE={}. Unset those two, or "
         "set them in each task from SLURM_PROCID and SLURM_NTASKS.",
         starter.rank, starter.size, printable(lineage_.value("RANK")), printable(lineage_.value("WORLD_SIZE")));
  }

  // Whether TUTTI_TRACKER was given to one rank, and not to a launcher for all that it starts.
  bool came_with_ranks() {
    if (!is_set("TUTTI_TRACKER")) return false;
    const size_t age = lineage_.age({"TUTTI_TRACKER"});
    const Lineage::Names place = {"RANK", "WORLD_SIZE", "MASTER_PORT"};
    return !lineage_.value("RANK", age - 1).empty() && lineage_.values(place, age - 1) != lineage_.values(place, age);
  }

  Seat seat_at_tracker() { return {lineage_.values({"TUTTI_TRACKER"}), false}; }

  // Not where the tracker is that of a job around this one.
  bool uses_tracker(LaunchedWorld& world, const LauncherClaim& ranks, Standing standing, const LauncherClaim& claim) {
    if (!is_set("TUTTI_TRACKER")) return false;
    if (lineage_.is_overridden({"TUTTI_TRACKER"})) return true;
    const bool has_inner_launcher =
        claim.launcher == Launcher::torchrun ? can_meet_at_master() : claim.size > 0 && standing != Standing::same;
    const size_t age = lineage_.age({"TUTTI_TRACKER"});
    if (came_with_ranks()) {
      return !has_inner_launcher ||
             (standing == Standing::inside && std::min(ranks.age, lineage_.age({"MASTER_PORT"})) >= age);
    }
    // With a rank of its own, the launcher's seat tells a worker from a child.
    const bool has_own_rank = !has_inner_launcher && standing == Standing::inside && is_set("RANK");
    if (Seat seat = seat_at_tracker(); has_own_rank || !seat.is_taken(lineage_.ancestors())) {
      world.tracker_seat = std::move(seat);
      // A rank has started workers for a tracker that is not its own.
      if (world.is_child_of_rank && claim.launcher != Launcher::torchrun && age < claim.age) {
        world.is_child_of_rank = false;
        world.seat = {};
      }
      return true;
    }
    world.is_child_of_rank |= !has_inner_launcher;
    return !has_inner_launcher;
  }

  void require(Lineage::Names names, const char* evidence, const char* remedy) {
    std::vector<std::string> missing;
    for (const char* name : names) {
      if (!is_set(name)) missing.emplace_back(name);
    }
    if (missing.empty()) return;
    fail(TUTTI_ERROR_SETTING, "init: {} is {}, but without {} this process cannot find the other ranks. {}", evidence,
         printable(lineage_.value(evidence)), join(missing), remedy);
  }

  std::string master_address() {
    const std::string host = lineage_.value("MASTER_ADDR");
    return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
  }

  void meet_under_slurm(LaunchedWorld& world) {
    read_place(world, "SLURM_PROCID", slurm_size_name());
    if (world.size == 1) return;
    require({"SLURM_PROCID", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_STEP_NODELIST"}, slurm_size_name(),
            "Keep srun's variables, or start the job with `tutti run` or `srun --mpi=pmix`.");
    const std::string list = lineage_.value("SLURM_STEP_NODELIST");
    const std::vector<std::string_view> parts = split_node_list(list);
    Master& master = world.master;
    try {
      const NodePattern first(parts.empty() ? list : parts[0]);
      master.host = first.name(0);
      master.has_all_ranks = parts.size() == 1 && first.count() == 1;
    } catch (const Error& error) {
      fail(error.code(), "init: cannot read SLURM_STEP_NODELIST: {}.", error.what());
    }
    master.run = lineage_.values({"SLURM_JOB_ID", "SLURM_STEP_ID"});
    master.port = first_slurm_port + static_cast<int>(digest(master.run) % slurm_port_count);
    // With RANK they are those of a job around this one.
    if (!is_set("RANK")) {
      if (is_set("MASTER_ADDR")) master.host = master_address();
      master.port = checked_number("MASTER_PORT", 1, UINT16_MAX).value_or(master.port);
    }
    if (world.rank == 0 && number("SLURM_NODEID").value_or(0) != 0 && !is_set("MASTER_ADDR")) {
      fail(TUTTI_ERROR_SETTING,
           "init: task 0 runs on {}, but the other tasks look for it on {}, the first node of the step. Set "
           "MASTER_ADDR to the host of task 0, or start the job with `tutti run`.",
           host_name(), printable(master.host));
    }
    world.way = Way::master;
  }

  void meet_by_rank_variables(LaunchedWorld& world) {
    // Programs that run alone often set RANK to -1.
    if (is_set("WORLD_SIZE") && (number("WORLD_SIZE") != 1 || can_meet_at_master()))
      read_place(world, "RANK", "WORLD_SIZE");
    if (world.size <= 1) return;
    require({"RANK", "MASTER_ADDR", "MASTER_PORT"}, "WORLD_SIZE",
            "Set all four, as torchrun and `tutti run` do, or unset WORLD_SIZE and RANK to run alone.");
    const int local_size = checked_number("LOCAL_WORLD_SIZE", 1, world.size).value_or(0);
    world.way = Way::master;
    world.master = {.host = master_address(),
                    .port = checked_number("MASTER_PORT", 1, UINT16_MAX).value_or(0),
                    .has_all_ranks = local_size == world.size,
                    .run = lineage_.values({"TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"})};
  }

  // Older variables are those of a job around the launcher. So may those of its own age be, where there is such a job.
  size_t oldest_age_within(const LauncherClaim& starter) {
    return has_several_starters_ || number("WORLD_SIZE") > 1 ? starter.age - 1 : starter.age;
  }

  // Empty where no variable up to that age says that there are several ranks.
  std::string objection_to_one_rank(size_t oldest_age) {
    for (const auto& [name, least] : signs_of_several) {
      if (number(name).value_or(0) < least || lineage_.age({name}) > oldest_age) continue;
      return fmt::format(
          "init: {0} is {1}, so there are several ranks, but {2}. Start them with `tutti run`, mpirun, srun or "
          "torchrun, or give them TUTTI_TRACKER. To run alone, unset {0}.",
          name, lineage_.value(name), number("WORLD_SIZE") == 1 ? "WORLD_SIZE is 1" : "nothing says where they meet");
    }
    return {};
  }

  void refuse_signs_of_several(size_t oldest_age) {
    const std::string objection = objection_to_one_rank(oldest_age);
    if (!objection.empty()) throw Error(TUTTI_ERROR_SETTING, objection);
  }

  Lineage lineage_;
  MpisAtHand mpis_;
  bool has_mpirun_ = false;
  bool has_several_starters_ = false;
};

}  // namespace

Module find_mpi_module(bool is_mpich, std::span<const std::string> folders) {
  return Module::find(is_mpich ? "libtutti-mpi-mpich.so" : "libtutti-mpi-openmpi.so", folders);
}

LaunchedWorld find_launched_world(const char* const* overrides, const MpisAtHand& mpis) {
  return WorldFinder(overrides, mpis).find();
}

bool has_tracker_of_outer_job() { return WorldFinder(nullptr, {}).has_tracker_of_outer_job(); }

const char* launcher_name(Launcher launcher) {
  switch (launcher) {
    case Launcher::open_mpi:
      return "Open MPI's mpirun";
    case Launcher::mpich:
      return "MPICH's mpiexec";
    case Launcher::slurm:
      return "srun";
    case Launcher::torchrun:
      return "the launcher that set WORLD_SIZE";
    default:
      return "an MPI launcher";
  }
}

}  // namespace tutti
