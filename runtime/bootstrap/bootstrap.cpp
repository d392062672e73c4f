#include "bootstrap/bootstrap.h"

#include "bootstrap/mpi_loader.h"
#include "bootstrap/tracker_worker.h"

namespace tutti {
namespace {

class SingleRank final : public Bootstrap {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  const char* name() const override { return "single rank"; }
  std::shared_ptr<const RankTable> all_gather(const std::string& mine, Duration /*timeout*/) override {
    return std::make_shared<RankTable>(1, [&](int) { return std::string_view(mine); });
  }
};

// A bootstrap that the program names does not depend on launchers' variables.
LaunchedWorld find_world_for(const tutti_config_t& config, const Settings& settings) {
  try {
    return find_launched_world(config.settings, find_mpis_at_hand(settings));
  } catch (const Error&) {
    if (config.bootstrap == TUTTI_BOOTSTRAP_AUTO) throw;
    return {};
  }
}

std::unique_ptr<Bootstrap> join_world(const LaunchedWorld& world, const tutti_config_t& config,
                                      const Settings& settings) {
  if (world.is_child_of_rank) {
    if (world.size == 1) return std::make_unique<SingleRank>();
    fail(TUTTI_ERROR_SETTING,
         "init: this process has inherited the variables of a rank that has already joined its job, so it is no rank "
         "itself. To run it alone, start it with `tutti run --launcher local -n 1`, or use TUTTI_BOOTSTRAP_SINGLE.");
  }
  if (config.bootstrap == TUTTI_BOOTSTRAP_MPI) return start_mpi_bootstrap(world, settings);
  if (config.bootstrap == TUTTI_BOOTSTRAP_TRACKER) return tracker::start_worker(config.rank, config.size, settings);
  switch (world.way) {
    case LaunchedWorld::Way::mpi:
      return start_mpi_bootstrap(world, settings);
    case LaunchedWorld::Way::tracker:
      return tracker::start_worker(world.rank, world.size, settings);
    case LaunchedWorld::Way::master:
      return tracker::start_worker_at(world.master, world.rank, world.size, settings);
    case LaunchedWorld::Way::alone:
      break;
  }
  return std::make_unique<SingleRank>();
}

}  // namespace

void Bootstrap::take_seats() noexcept {
  for (Seat& seat : seats_) seat.take();
}

std::unique_ptr<Bootstrap> start_bootstrap(const tutti_config_t& config, const Settings& settings) {
  if (config.bootstrap == TUTTI_BOOTSTRAP_AUTO && settings.find("TUTTI_JOIN") != nullptr) {
    fail(TUTTI_ERROR_SETTING,
         "init: TUTTI_JOIN is set, so this process is a newcomer to a job that runs already, as under `tutti run "
         "--respawn`. Call tutti_join in place of tutti_init, or unset the variable.");
  }
  keep_loaded_mpi_moving(settings);
  switch (config.bootstrap) {
    case TUTTI_BOOTSTRAP_AUTO:
    case TUTTI_BOOTSTRAP_MPI:
    case TUTTI_BOOTSTRAP_TRACKER: {
      LaunchedWorld world = find_world_for(config, settings);
      std::unique_ptr<Bootstrap> bootstrap = join_world(world, config, settings);
      if (config.bootstrap == TUTTI_BOOTSTRAP_AUTO && bootstrap->size() == 1 && !world.objection_to_one_rank.empty())
        throw Error(TUTTI_ERROR_SETTING, world.objection_to_one_rank);
      if (!world.is_child_of_rank) bootstrap->seats_ = {std::move(world.seat), std::move(world.tracker_seat)};
      return bootstrap;
    }
    case TUTTI_BOOTSTRAP_THREADS:
      return start_thread_bootstrap(config.job == nullptr ? "" : config.job, config.rank, config.size);
    case TUTTI_BOOTSTRAP_SINGLE:
      return std::make_unique<SingleRank>();
  }
  fail(TUTTI_ERROR_ARGUMENT, "The configuration names no known bootstrap. Start from TUTTI_CONFIG_INIT.");
}

}  // namespace tutti
