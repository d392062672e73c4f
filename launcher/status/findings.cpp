#include <fmt/format.h>

#include <set>

#include "health/diagnosis.h"
#include "health/slowness.h"
#include "support/text.h"
#include "views.h"

namespace tutti::status {
namespace {

// The watchdog has searched for a cycle by then.
constexpr int64_t long_wait_ms = 2000;

std::vector<std::string> findings_in_reports(const JobReport& job, bool is_live) {
  std::vector<std::string> findings;
  std::set<uint64_t> failed_groups;
  for (const RankReport& rank : job.ranks) {
    for (const GroupReport& group : rank.groups) {
      if (!group.failure.empty() && failed_groups.insert(group.id).second)
        findings.push_back("Failed: " + group.failure);
    }
  }
  if (const std::optional<Deadlock> deadlock = find_deadlock(job)) findings.push_back(deadlock->sentence);
  for (const Culprit& culprit : find_culprits(job)) {
    findings.push_back(is_live ? describe_culprit(job, culprit)
                               : fmt::format("World {} had waited {:.1f} s for rank {}.",
                                             format_ranks(culprit.waiting_ranks),
                                             static_cast<double>(culprit.longest->waited_ms) / 1000, culprit.rank));
  }
  return findings;
}

std::vector<std::string> findings_in_summary(const JobStatus& status) {
  std::vector<std::string> findings;
  bool has_long_wait = false;
  for (const auto& [id, group] : status.summary.groups) {
    if (!group.failure.empty()) findings.push_back("Failed: " + group.failure);
    has_long_wait |= group.longest_wait_ms >= long_wait_ms;
  }
  std::ranges::move(describe_hold_ups(status), std::back_inserter(findings));
  if (findings.empty() && has_long_wait)
    findings.emplace_back("Ranks wait for others that wait too. `tutti status --json` searches for a cycle.");
  return findings;
}

}  // namespace

std::vector<std::string> findings_of(const JobStatus& status) {
  std::vector<std::string> findings =
      status.job.ranks.empty() ? findings_in_summary(status) : findings_in_reports(status.job, is_live(status));
  for (const LateRanks& late : find_late_ranks(status)) findings.push_back(late.sentence);
  for (const SlowLink& link : find_slow_links(status)) findings.push_back(link.sentence);
  return findings;
}

std::vector<std::string> verdict_on(const JobStatus& status) {
  std::vector<std::string> findings = findings_of(status);
  for (std::string& finding : findings) finding = printable(finding, 2 * max_sentence_bytes);
  if (!findings.empty()) return findings;
  findings.emplace_back("No rank is held up by another.");
  if (const std::optional<std::string> network = describe_busy_network(status.summary)) findings.push_back(*network);
  return findings;
}

}  // namespace tutti::status
