#include "compare.h"

#include <map>

namespace tutti::report {
namespace {

constexpr double low_bandwidth_share = 0.5;
constexpr double high_latency_factor = 4;
// A further switch or a sleeping core adds less.
constexpr double latency_noise_seconds = 100e-6;

using Side = Difference::Side;

std::map<std::string, std::string> values_of(const Host& host) {
  std::map<std::string, std::string> values;
  for (const Part& part : host.parts) {
    if (part.is_installed) values[part.kind + ' ' + part.name] = name_of(part.status);
  }
  for (const Fact& fact : host.facts) {
    // These follow from the other settings, or are meant to differ.
    if (fact.section == "settings" && (fact.value == "default" || fact.name.ends_with("_ID"))) continue;
    values[fact.name] = fact.value;
  }
  return values;
}

// A quarter of the way from the best, not the median: one bad host of four spoils half of the pairs.
template <typename Better>
double typical(std::vector<double> values, Better is_better) {
  std::sort(values.begin(), values.end(), is_better);
  return values[values.size() / 4];
}

}  // namespace

std::vector<Difference> find_differences(const std::vector<Host>& hosts) {
  std::vector<std::map<std::string, std::string>> values;
  std::map<std::string, std::vector<Side>> subjects;
  for (const Host& host : hosts) {
    for (const auto& entry : values.emplace_back(values_of(host))) subjects[entry.first];
  }
  std::vector<Difference> differences;
  for (auto& [subject, sides] : subjects) {
    for (size_t i = 0; i < hosts.size(); ++i) {
      const std::string own = values[i].try_emplace(subject, "absent").first->second;
      auto same = std::find_if(sides.begin(), sides.end(), [&](const Side& side) { return side.value == own; });
      if (same == sides.end()) same = sides.insert(same, {own});
      same->hosts.push_back(hosts[i].name);
    }
    std::stable_sort(sides.begin(), sides.end(),
                     [](const Side& a, const Side& b) { return a.hosts.size() > b.hosts.size(); });
    if (sides.size() > 1) differences.push_back({subject, sides});
  }
  return differences;
}

void mark_slow_pairs(std::vector<Pair>& pairs) {
  std::vector<double> latencies;
  std::vector<double> bandwidths;
  for (const Pair& pair : pairs) {
    if (!pair.problem.empty()) continue;
    latencies.push_back(pair.latency_seconds);
    bandwidths.push_back(pair.bytes_per_second());
  }
  if (latencies.empty()) return;
  const double latency = typical(latencies, std::less<>());
  const double bandwidth = typical(bandwidths, std::greater<>());
  for (Pair& pair : pairs) {
    if (!pair.problem.empty()) continue;
    pair.has_high_latency = pair.latency_seconds > high_latency_factor * latency + latency_noise_seconds;
    pair.has_low_bandwidth = pair.bytes_per_second() < low_bandwidth_share * bandwidth;
  }
}

}  // namespace tutti::report
