#include "health/summary.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "support/text.h"

namespace tutti {
namespace {

template <typename T>
void append_to(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

// No two may have the same order, or the result would depend on the order of merging.
template <typename T, typename Order>
void keep_first(std::vector<T>& list, size_t most, Order order) {
  std::sort(list.begin(), list.end(), [&](const T& a, const T& b) { return order(a) < order(b); });
  if (list.size() > most) list.resize(most);
}

std::vector<GroupSummary::Sample> samples_of_both(const std::vector<GroupSummary::Sample>& own,
                                                  const std::vector<GroupSummary::Sample>& other) {
  std::vector<GroupSummary::Sample> both;
  for (const GroupSummary::Sample& sample : own) {
    const auto same = std::ranges::lower_bound(other, sample.key, {}, &GroupSummary::Sample::key);
    if (same == other.end() || same->key != sample.key) continue;
    const bool is_less = std::pair(sample.least_time, sample.last_rank) < std::pair(same->least_time, same->last_rank);
    both.push_back(is_less ? sample : *same);
  }
  return both;
}

// Lower for a group that is more likely to be asked about.
auto dullness_of(uint64_t id, const GroupSummary& group) {
  double lateness = 0;
  for (const GroupSummary::Member& member : group.least_in_calls)
    lateness = std::max(lateness, group.lateness_of(member));
  return std::tuple(group.failure.empty(), group.absent_members().empty(), -lateness, ~group.in_this_group, id);
}

}  // namespace

uint32_t Share::of(Duration part, Duration all) {
  return static_cast<uint32_t>(std::clamp(to_seconds(part) / to_seconds(std::max<Duration>(all, 1ms)), 0., 1.) * whole);
}

void RankSet::merge(const RankSet& other) {
  count += other.count;
  append_to(ranges, other.ranges);
  std::ranges::sort(ranges, {}, &Range::first);
  std::vector<Range> joined;
  for (const Range& range : ranges) {
    if (!joined.empty() && int64_t{joined.back().last} + 1 == range.first) {
      joined.back().last = range.last;
    } else if (joined.size() < most_ranges) {
      joined.push_back(range);
    }
  }
  ranges = std::move(joined);
}

std::string RankSet::describe() const {
  std::vector<std::string> parts;
  int64_t listed = 0;
  for (const auto& [first, last] : ranges) {
    parts.push_back(first == last ? std::to_string(first) : fmt::format("{}-{}", first, last));
    listed += int64_t{last} - first + 1;
  }
  if (listed < count) return fmt::format("{} ranks ({},...)", count, join(parts, ","));
  return (count == 1 ? "rank " : "ranks ") + join(parts, ",");
}

void GroupSummary::merge(const GroupSummary& other) {
  if (heard == 0) return void(*this = other);
  heard += other.heard;
  if (failure.empty()) failure = other.failure;

  if (other.active != 0) samples = active == 0 ? other.samples : samples_of_both(samples, other.samples);
  active += other.active;
  calls += other.calls;
  bytes += other.bytes;
  in_this_group += other.in_this_group;
  in_any_group += other.in_any_group;
  append_to(least_in_calls, other.least_in_calls);
  keep_first(least_in_calls, most_members, [](const Member& m) { return std::pair(m.in_any_group, m.rank); });

  const auto age = [](const Signature& call) { return std::pair(call.kind != CallKind::transfer, call.sequence); };
  if (other.stalled != 0 && (stalled == 0 || age(other.latest_stalled_call) > age(latest_stalled_call)))
    latest_stalled_call = other.latest_stalled_call;
  stalled += other.stalled;
  longest_wait_ms = std::max(longest_wait_ms, other.longest_wait_ms);
  free_count += other.free_count;
  append_to(furthest_behind, other.furthest_behind);
  keep_first(furthest_behind, most_members, [](const Free& free) { return std::pair(free.begun, free.rank); });
}

double GroupSummary::lateness_of(const Member& member) const {
  // Less is within what ranks differ by anyway.
  constexpr double least_lateness = 0.02, least_slowdown = 0.1;
  if (active < 2) return 0;
  // The ranks of a slow host would hide each other. So up to half of the group, if about as late, are not "others".
  const double alike_up_to = member.in_any_group + least_slowdown / 2 * (Share::whole - member.in_any_group);
  const auto is_beyond = [&](const Member& other) { return other.in_any_group > alike_up_to; };
  std::span<const Member> alike(least_in_calls.begin(), std::ranges::find_if(least_in_calls, is_beyond));
  if (alike.size() > active / 2) alike = {&member, 1};
  const auto mean_of_others = [&](uint64_t sum, uint32_t Member::*part) {
    for (const Member& other : alike) sum -= other.*part;
    return static_cast<double>(sum) / static_cast<double>(active - alike.size());
  };
  // A rank with far fewer calls has another role, such as to collect logs.
  if (member.calls < mean_of_others(calls, &Member::calls) / 4) return 0;
  const double others_in_calls = Share::fraction(mean_of_others(in_any_group, &Member::in_any_group));
  const double longer_work = others_in_calls - Share::fraction(member.in_any_group);
  const double lateness = Share::fraction(mean_of_others(in_this_group, &Member::in_this_group) - member.in_this_group);
  const double least = std::max(least_lateness, least_slowdown * (1 - others_in_calls));
  // Ranks leave a long call at different times, so the window's edge may cut through the work of some only.
  const double edge = std::min(Share::fraction(member.in_any_group), 1 - others_in_calls) / std::max(member.calls, 1U);
  return longer_work >= least + edge && lateness >= least / 2 ? lateness : 0;
}

std::vector<int> GroupSummary::absent_members() const {
  std::vector<int> absent;
  // A send or receive does not involve every member, so only the last few that do not wait are suspects.
  const bool is_transfer = latest_stalled_call.kind == CallKind::transfer;
  if (stalled == 0 || (is_transfer && free_count > furthest_behind.size())) return absent;
  for (const Free& member : furthest_behind) {
    if (is_transfer || member.begun < latest_stalled_call.sequence) absent.push_back(static_cast<int>(member.rank));
  }
  std::ranges::sort(absent);
  return absent;
}

void Summary::merge(const Summary& other) {
  window_ms = std::max(window_ms, other.window_ms);
  answered += other.answered;
  for (const auto& [state, ranks] : other.states) states[state].merge(ranks);
  in_calls += other.in_calls;
  calls += other.calls;
  sent_bytes += other.sent_bytes;
  resent_bytes += other.resent_bytes;
  failovers += other.failovers;
  for (size_t i = 0; i < share_buckets; ++i) ranks_by_time_in_calls[i] += other.ranks_by_time_in_calls[i];
  append_to(rows, other.rows);
  for (const auto& [id, group] : other.groups) groups[id].merge(group);
  append_to(flows, other.flows);
  for (const auto& [kind, more] : other.flow_totals) flow_totals[kind] = flow_totals[kind].with(more);
  prune();
}

void Summary::prune() {
  keep_first(rows, most_rows, [](const RankRow& row) { return std::pair(row.in_calls, row.rank); });
  keep_first(flows, most_flows, [](const NetFlow& flow) {
    return std::tuple(~flow.busy, flow.from, flow.to, std::string_view(flow.interface), flow.bytes_per_second);
  });

  std::vector<decltype(dullness_of(0, {}))> whole;
  std::vector<std::pair<uint32_t, uint64_t>> sampled;
  for (const auto& [id, group] : groups) {
    if (group.heard >= group.size) whole.push_back(dullness_of(id, group));
    if (group.heard < group.size && !group.samples.empty()) sampled.emplace_back(~group.size, id);
  }
  std::ranges::sort(whole);
  for (size_t i = most_whole_groups; i < whole.size(); ++i) groups.erase(std::get<4>(whole[i]));
  // Samples only add a figure to a finding, and take more room than all the rest.
  std::ranges::sort(sampled);
  for (size_t i = most_groups_with_samples; i < sampled.size(); ++i) groups[sampled[i].second].samples = {};
}

}  // namespace tutti
