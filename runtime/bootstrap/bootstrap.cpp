#include "bootstrap/bootstrap.h"

namespace tutti {
namespace {

class SingleRank final : public Bootstrap {
 public:
  int rank() const override { return 0; }
  int size() const override { return 1; }
  const char* name() const override { return "single rank"; }
  std::vector<std::string> all_gather(const std::string& mine, Duration /*timeout*/) override { return {mine}; }
};

}  // namespace

std::unique_ptr<Bootstrap> start_bootstrap(const tutti_config_t& config, const Settings& settings) {
  switch (config.bootstrap) {
    case TUTTI_BOOTSTRAP_AUTO:
      if (mpi_is_present()) return start_mpi_bootstrap(settings);
      return std::make_unique<SingleRank>();
    case TUTTI_BOOTSTRAP_MPI:
      return start_mpi_bootstrap(settings);
    case TUTTI_BOOTSTRAP_THREADS:
      return start_thread_bootstrap(config.job == nullptr ? "" : config.job, config.rank, config.size);
    case TUTTI_BOOTSTRAP_SINGLE:
      return std::make_unique<SingleRank>();
  }
  fail(TUTTI_ERROR_ARGUMENT, "The configuration names no known bootstrap. Start from TUTTI_CONFIG_INIT.");
}

}  // namespace tutti
