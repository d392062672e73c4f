// Ranks that come late, or not at all. In a steady job all ranks take the same time for a step, so whoever spends least
// of it in calls works longest. That needs no common clock, and holds for any algorithm.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "health/call_text.h"
#include "health/slowness.h"

namespace tutti {
namespace {

constexpr size_t most_groups_named = 4;
// Less is what the parts of a call differ by, such as a root's and a leaf's.
constexpr double least_seconds_a_call = 2e-6;

// With three digits at most, and at least two.
std::string format_scaled(double value, std::initializer_list<const char*> units) {
  const auto* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= 1000;
  return fmt::format("{:.{}f} {}", value, value < 9.95 && value != 0 ? 1 : 0, *unit);
}

std::optional<LateRanks> late_ranks_in(const GroupSummary& group, const std::set<int>& named, double window_seconds) {
  LateRanks late{.group = group.name};
  double own_time = 0, own_calls = 0;
  for (const GroupSummary::Member& member : group.least_in_calls) {
    if (group.lateness_of(member) == 0 || named.contains(member.rank)) continue;
    late.ranks.push_back(member.rank);
    own_time += member.in_this_group;
    own_calls += member.calls;
  }
  if (late.ranks.empty() || late.ranks.size() >= group.active) return {};
  std::ranges::sort(late.ranks);
  const auto count = static_cast<double>(late.ranks.size()), others = group.active - count;
  late.waited = Share::fraction((static_cast<double>(group.in_this_group) - own_time) / others - own_time / count);
  const double calls = (static_cast<double>(group.calls) - own_calls) / others;
  late.waited_seconds_a_call = late.waited * window_seconds / std::max(calls, 1.0);
  if (late.waited_seconds_a_call < least_seconds_a_call) return {};
  const auto is_theirs = [&](const GroupSummary::Sample& s) {
    return std::ranges::binary_search(late.ranks, s.last_rank);
  };
  if (const auto theirs = std::ranges::count_if(group.samples, is_theirs); theirs != 0)
    late.came_last = static_cast<double>(theirs) / static_cast<double>(group.samples.size());
  return late;
}

std::string describe_late_ranks(const JobStatus& status, const LateRanks& late) {
  const std::string deed = late.came_last ? fmt::format("came last to {} of the calls", format_percent(*late.came_last))
                                          : "came late to calls";
  const bool may_be_more = late.ranks.size() == GroupSummary::most_members;
  return fmt::format("{}{} {} on \"{}\" in {}. The others waited {} a call, {} of their time.",
                     status.describe(late.ranks), may_be_more ? ", and maybe more," : "", deed, late.group,
                     describe_window(status.summary), format_seconds(late.waited_seconds_a_call),
                     format_percent(late.waited));
}

}  // namespace

std::string format_seconds(double seconds) { return format_scaled(seconds * 1e6, {"us", "ms", "s"}); }
std::string format_bit_rate(double bytes_per_second) {
  return format_scaled(bytes_per_second / 125, {"kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"});
}
std::string format_percent(double fraction) { return fmt::format("{:.0f}%", 100 * fraction); }
std::string describe_window(const Summary& summary, Duration at_most) {
  const double seconds = std::min(summary.window_seconds(), to_seconds(at_most));
  return fmt::format("the past {:.{}f} s", seconds, seconds < 0.95 ? 1 : 0);
}

std::vector<LateRanks> find_late_ranks(const JobStatus& status) {
  std::vector<LateRanks> findings;
  for (std::set<int> named; findings.size() < most_groups_named;) {
    std::optional<LateRanks> worst;
    for (const auto& [id, group] : status.summary.groups) {
      std::optional<LateRanks> late = late_ranks_in(group, named, status.summary.window_seconds());
      if (late && (!worst || late->waited > worst->waited)) worst = std::move(late);
    }
    if (!worst) break;
    named.insert(worst->ranks.begin(), worst->ranks.end());
    worst->sentence = describe_late_ranks(status, *worst);
    findings.push_back(std::move(*worst));
  }
  return findings;
}

std::vector<std::string> describe_hold_ups(const JobStatus& status) {
  std::vector<std::string> findings;
  std::set<std::vector<int>> named;
  for (const auto& [id, group] : status.summary.groups) {
    const std::vector<int> absent = group.absent_members();
    if (absent.empty() || findings.size() == most_groups_named || !named.insert(absent).second) continue;
    const bool is_transfer = group.latest_stalled_call.kind == CallKind::transfer;
    const bool may_be_more = absent.size() == GroupSummary::most_members && group.free_count > absent.size();
    findings.push_back(
        fmt::format("{}: {} of {} ranks have waited up to {:.1f} s. World {}{} {} {}.",
                    is_transfer ? fmt::format("Sends and receives on group \"{}\"", group.name)
                                : describe_call(group.latest_stalled_call, group.name),
                    group.stalled, group.size, static_cast<double>(group.longest_wait_ms) / 1000,
                    status.describe(absent), may_be_more ? ", and maybe more," : "", absent.size() == 1 ? "is" : "are",
                    is_transfer ? "not waiting in any call" : "not in this call, nor waiting in another"));
  }
  const auto& states = status.summary.states;
  if (const auto silent = states.find(silent_state); silent != states.end())
    findings.push_back("No answer from world " + silent->second.describe() + ": stopped, in a debugger or cut off.");
  return findings;
}

}  // namespace tutti
