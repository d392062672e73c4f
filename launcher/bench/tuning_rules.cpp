#include "tuning_rules.h"

#include <cmath>

namespace tutti::bench {
namespace {

constexpr double least_gain = 1.1;
constexpr size_t rounds_for_each_loss = 8;

bool wins_clearly(const Timing& candidate, const Timing& standing) {
  if (candidate.round_us.size() != standing.round_us.size()) return false;
  size_t losses = 0;
  for (size_t round = 0; round < standing.round_us.size(); ++round) {
    if (candidate.round_us[round] >= standing.round_us[round]) ++losses;
  }
  return losses <= standing.round_us.size() / rounds_for_each_loss &&
         candidate.median_us() * least_gain <= standing.median_us();
}

double between(const Finding& lower, const Finding& upper) {
  return std::sqrt(static_cast<double>(lower.bytes) * static_cast<double>(upper.bytes));
}

}  // namespace

std::optional<plan::Algorithm> clear_winner(const Measurement& measurement) {
  const NamedTiming* best = nullptr;
  for (const NamedTiming& algorithm : measurement.algorithms) {
    if (!wins_clearly(algorithm.timing, measurement.tutti)) continue;
    if (best == nullptr || algorithm.timing.median_us() < best->timing.median_us()) best = &algorithm;
  }
  return best == nullptr ? std::nullopt : plan::parse_algorithm(best->name);
}

std::vector<plan::TuningRule> rules_from(plan::Collective collective, std::span<const Finding> findings) {
  std::vector<plan::TuningRule> rules;
  for (size_t i = 0; i < findings.size(); ++i) {
    const Finding& finding = findings[i];
    if (!finding.winner) continue;
    const auto bytes = static_cast<double>(finding.bytes);
    const bool is_first = i == 0;
    const bool is_last = i + 1 == findings.size();
    double low = is_first ? bytes : between(findings[i - 1], finding);
    double high = is_last ? bytes : between(finding, findings[i + 1]);
    if (is_first != is_last) (is_first ? low : high) = bytes * bytes / (is_first ? high : low);
    const size_t min_bytes = static_cast<size_t>(low) + (is_first ? 0 : 1);
    if (!is_first && findings[i - 1].winner == finding.winner) {
      rules.back().max_bytes = static_cast<size_t>(high);
    } else {
      rules.push_back({collective, min_bytes, static_cast<size_t>(high), *finding.winner});
    }
  }
  return rules;
}

}  // namespace tutti::bench
