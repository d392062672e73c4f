#include "algorithms.h"

#include <unistd.h>
#include <tutti/tutti.hpp>

#include <algorithm>
#include <array>
#include <map>

#include "job_settings.h"

namespace tutti::bench {
namespace {

// The model is trusted only where it sees a wide gap and a trial would be slow.
constexpr double hopeless_factor = 6;
constexpr double hopeless_ns = 20e6;

plan::Shape shape_of_world() {
  const Group job = world();
  const JobSettings settings = read_job_settings();
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  uint64_t own = settings.shares_memory ? std::hash<std::string>{}(name.data() + ('/' + settings.host_id)) : job.rank();
  std::vector<uint64_t> keys(job.size());
  job.all_gather(std::span(&own, 1), keys);
  std::map<uint64_t, int> numbers;
  std::vector<int> hosts;
  hosts.reserve(keys.size());
  for (const uint64_t key : keys) hosts.push_back(numbers.emplace(key, numbers.size()).first->second);
  return plan::Shape(hosts);
}

}  // namespace

std::optional<plan::Query> query_of(const Call& call) {
  for (size_t value = 0; value < plan::collective_count; ++value) {
    const auto collective = static_cast<plan::Collective>(value);
    if (plan::name(collective) == call.collective.name)
      return plan::Query{collective, call.count * tutti_type_size(call.type)};
  }
  return std::nullopt;
}

struct AlgorithmRace::Forced {
  Forced(plan::Algorithm chosen, const tutti_config_t& config) : algorithm(chosen), context(config) {
    check(tutti_context_set_current(nullptr));
  }

  plan::Algorithm algorithm;
  Context context;
  std::unique_ptr<Contender> contender = make_tutti_contender();  // While the new context is current.
};

AlgorithmRace::AlgorithmRace() : shape_(shape_of_world()), default_(make_tutti_contender()) {}
AlgorithmRace::~AlgorithmRace() = default;

std::vector<plan::Algorithm> AlgorithmRace::worth_timing(const plan::Query& query) const {
  const JobSettings settings = read_job_settings();
  plan::Query asked = query;
  asked.reproducible = settings.reproducible;
  asked.network_reduces = settings.has_reducers;
  const plan::Machine machine{.in_network = {.rails = settings.has_reducers ? 1 : 0}};
  const std::vector<plan::Choice> choices = plan::candidates(asked, shape_, machine);
  std::vector<plan::Algorithm> algorithms;
  for (const plan::Choice& choice : choices) {
    if (choice.predicted_ns <= std::max(hopeless_ns, hopeless_factor * choices[0].predicted_ns))
      algorithms.push_back(choice.algorithm);
  }
  return algorithms;
}

Contender& AlgorithmRace::forced(plan::Algorithm algorithm) {
  for (const auto& known : forced_) {
    if (known->algorithm == algorithm) return *known->contender;
  }
  const std::string setting = "TUTTI_ALGO=" + std::string(plan::name(algorithm));
  const char* const settings[] = {setting.c_str(), nullptr};
  tutti_config_t config = TUTTI_CONFIG_INIT;
  config.settings = settings;
  return *forced_.emplace_back(std::make_unique<Forced>(algorithm, config))->contender;
}

Measurement AlgorithmRace::measure(const Call& call, const Options& options) {
  const std::optional<plan::Query> query = query_of(call);
  const std::vector<plan::Algorithm> algorithms = query ? worth_timing(*query) : std::vector<plan::Algorithm>{};
  Measurement measurement;
  measurement.algorithms.reserve(algorithms.size());
  std::vector<Entrant> entrants{{*default_, call, Part::paired, measurement.tutti}};
  for (const plan::Algorithm algorithm : algorithms) {
    measurement.algorithms.push_back({std::string(plan::name(algorithm))});
    entrants.push_back({forced(algorithm), call, Part::candidate, measurement.algorithms.back().timing});
  }
  measurement.iterations = race(entrants, options);
  return measurement;
}

}  // namespace tutti::bench
