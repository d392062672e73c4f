#include "bootstrap/bootstrap.h"

#include <charconv>
#include <climits>
#include <cstdlib>

#include "bootstrap/tracker_worker.h"
#include "support/text.h"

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

// A launcher's variable, which the configuration overrides as it does a setting. Empty where it is unset.
std::string variable(const tutti_config_t& config, const std::string& name) {
  const char* value = std::getenv(name.c_str());
  for (const char* const* entry = config.settings; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with(name + '=')) value = *entry + name.size() + 1;
  }
  return std::string(trim(value == nullptr ? "" : value));
}

std::optional<int> number_variable(const tutti_config_t& config, const std::string& name, int least, int most) {
  const std::string text = variable(config, name);
  if (text.empty()) return {};
  int value = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (problem != std::errc{} || end != text.data() + text.size() || value < least || value > most) {
    fail(TUTTI_ERROR_SETTING, "{}={} is not a number from {} to {}.", name, text, least, most);
  }
  return value;
}

// 0 and TUTTI_NO_RANK where the launcher does not say.
int launched_size(const tutti_config_t& config) {
  return number_variable(config, "WORLD_SIZE", 1, INT_MAX).value_or(0);
}
int launched_rank(const tutti_config_t& config) {
  const int size = launched_size(config);
  return number_variable(config, "RANK", 0, size == 0 ? INT_MAX : size - 1).value_or(TUTTI_NO_RANK);
}

bool is_under_torchrun(const tutti_config_t& config) {
  for (const char* name : {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}) {
    if (variable(config, name).empty()) return false;
  }
  return true;
}

tracker::Launch read_launch(const tutti_config_t& config) {
  std::string host = variable(config, "MASTER_ADDR");
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return {.rank = launched_rank(config),
          .size = launched_size(config),
          .master_host = host,
          .master_port = number_variable(config, "MASTER_PORT", 1, UINT16_MAX).value_or(0),
          .is_on_one_host = variable(config, "LOCAL_WORLD_SIZE") == variable(config, "WORLD_SIZE"),
          .run = variable(config, "TORCHELASTIC_RUN_ID") + ' ' + variable(config, "TORCHELASTIC_RESTART_COUNT")};
}

std::unique_ptr<Bootstrap> start_from_environment(const tutti_config_t& config, const Settings& settings) {
  if (settings.find("TUTTI_TRACKER") != nullptr) {
    return tracker::start_worker(launched_rank(config), launched_size(config), settings);
  }
  if (mpi_is_present()) return start_mpi_bootstrap(settings);
  if (is_under_torchrun(config)) {
    const tracker::Launch launch = read_launch(config);
    if (launch.size > 1) return tracker::start_launched_worker(launch, settings);
  }
  return std::make_unique<SingleRank>();
}

}  // namespace

std::unique_ptr<Bootstrap> start_bootstrap(const tutti_config_t& config, const Settings& settings) {
  switch (config.bootstrap) {
    case TUTTI_BOOTSTRAP_AUTO:
      return start_from_environment(config, settings);
    case TUTTI_BOOTSTRAP_MPI:
      return start_mpi_bootstrap(settings);
    case TUTTI_BOOTSTRAP_THREADS:
      return start_thread_bootstrap(config.job == nullptr ? "" : config.job, config.rank, config.size);
    case TUTTI_BOOTSTRAP_SINGLE:
      return std::make_unique<SingleRank>();
    case TUTTI_BOOTSTRAP_TRACKER:
      return tracker::start_worker(config.rank, config.size, settings);
  }
  fail(TUTTI_ERROR_ARGUMENT, "The configuration names no known bootstrap. Start from TUTTI_CONFIG_INIT.");
}

}  // namespace tutti
