// Links that are slow. All links of a ring carry the same bytes in a step, but the slow one is busy for longest, so
// they are compared by their rate while busy. The usual rate is all other flows' bytes over their time. In that, a link
// counts the less the more it idles, which is when short bursts make it look faster than it is.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "health/slowness.h"

namespace tutti {
namespace {

constexpr size_t most_links_named = 4;
constexpr double slow_below = 0.38;
// New connections are still finding their pace.
constexpr int64_t least_window_ms = 1900;
// A link matters only if it is busy for so much of all time, of the time in calls, and of the time that a slower link
// or a late rank takes.
constexpr double least_busy = 0.02, least_part_of_calls = 0.33, least_part_of_the_slowest = 0.75;
// Of the time in calls. A link with more flows than the others may be the only one that is ever full, and yet sound.
constexpr double least_loss_to_a_shared_link = 0.45;

// The flows that leave a host's interface, enter it, or both.
struct Suspect {
  int host = 0;
  std::string interface;
  std::string kind;
  bool has_outgoing = false;
  bool has_incoming = false;

  auto operator<=>(const Suspect&) const = default;
  bool sends(const NetFlow& flow) const { return has_outgoing && flow.from_host == host; }
  bool has(const NetFlow& flow) const {
    return (sends(flow) || (has_incoming && flow.to_host == host)) && flow.interface == interface &&
           flow.kind() == kind;
  }
};

double rate_of(const FlowTotal& total) {
  return static_cast<double>(total.bytes_per_second) / Share::fraction(static_cast<double>(total.busy));
}

FlowTotal total_of(const Suspect& suspect, const std::vector<NetFlow>& flows) {
  FlowTotal total;
  for (const NetFlow& flow : flows) {
    if (suspect.has(flow)) total.add(flow);
  }
  return total;
}

// Among how many flows its fuller end is divided, as at the root of a tree. One that is much faster takes no share.
double sharers_of(const NetFlow& flow, const std::vector<NetFlow>& flows) {
  int at_sender = 0, at_receiver = 0;
  for (const NetFlow& other : flows) {
    if (other.interface != flow.interface || other.bytes_per_second > 2 * flow.bytes_per_second) continue;
    at_sender += other.from == flow.from ? 1 : 0;
    at_receiver += other.to == flow.to ? 1 : 0;
  }
  return std::max(at_sender, at_receiver);
}

// What the link at a flow's fuller end carries, if the flows there run within the longest of them. The mean of that.
double joint_rate_of(const std::vector<NetFlow>& flows) {
  const auto rate_at = [&](const NetFlow& flow, int NetFlow::*host) {
    FlowTotal end;
    uint32_t longest = 1;
    for (const NetFlow& other : flows) {
      if (other.*host != flow.*host || other.interface != flow.interface) continue;
      end.add(other);
      longest = std::max(longest, other.busy);
    }
    return static_cast<uint64_t>(static_cast<double>(end.bytes_per_second) / Share::fraction(longest));
  };
  FlowTotal total;
  for (NetFlow flow : flows) {
    flow.bytes_per_second = std::max(rate_at(flow, &NetFlow::from_host), rate_at(flow, &NetFlow::to_host));
    total.add(flow);
  }
  return rate_of(total);
}

// Its flows' time, added up in the busier direction.
double summed_time_of(const Suspect& suspect, const std::vector<NetFlow>& flows) {
  std::array<double, 2> sums{};
  for (const NetFlow& flow : flows) sums[suspect.sends(flow) ? 1 : 0] += suspect.has(flow) ? flow.busy : 0;
  return Share::fraction(std::max(sums[0], sums[1]));
}

// Flows may run together or in turn. Those of a link that sets the pace fill the calls' time between them.
double busy_time_of(const Suspect& suspect, const std::vector<NetFlow>& flows, const Summary& summary) {
  uint32_t longest = 0;
  for (const NetFlow& flow : flows) longest = std::max(longest, suspect.has(flow) ? flow.busy : 0);
  return std::max(Share::fraction(longest), std::min(summed_time_of(suspect, flows), summary.mean_time_in_calls()));
}

// A sound link has slow flows too, where a gather ends or a host has more ranks than the others. Their times then add
// up to more than the calls', and their bytes to what other links carry. To tell that, all flows must be known.
bool is_only_crowded(const Suspect& suspect, const std::vector<NetFlow>& flows, const FlowTotal& all,
                     const Summary& summary) {
  std::vector<NetFlow> own, others;
  for (const NetFlow& flow : flows) {
    if (flow.kind() == suspect.kind) (suspect.has(flow) ? own : others).push_back(flow);
  }
  return own.size() + others.size() == all.flows && summed_time_of(suspect, flows) > summary.mean_time_in_calls() &&
         joint_rate_of(own) >= slow_below * joint_rate_of(others);
}

// A host's own link slows its flows to all other hosts. Of two that take turns on it, the first looks twice as fast.
bool is_slow_to_only_one_of_several(const Suspect& suspect, const std::vector<NetFlow>& flows) {
  std::map<int, FlowTotal> by_other_host;
  for (const NetFlow& flow : flows) {
    if (suspect.has(flow)) by_other_host[suspect.sends(flow) ? flow.to_host : flow.from_host].add(flow);
  }
  std::multiset<double> rates;
  for (const auto& [host, total] : by_other_host) rates.insert(total.busy == 0 ? HUGE_VAL : rate_of(total));
  return rates.size() > 1 && *std::next(rates.begin()) > 3 * *rates.begin();
}

// A link with more to carry than the others may be the only one that outlasts a burst. It must then be slow beside each
// of their flows.
double rate_to_match(const Suspect& suspect, const std::vector<NetFlow>& flows, const FlowTotal& all, double usual) {
  const double directions = suspect.has_incoming && suspect.has_outgoing ? 2 : 1;
  const double load = static_cast<double>(total_of(suspect, flows).bytes_per_second) / directions;
  if (load < 1.2 * static_cast<double>(all.bytes_per_second) / static_cast<double>(all.receivers)) return usual;
  for (const NetFlow& flow : flows) {
    const bool is_apart = flow.from_host != suspect.host && flow.to_host != suspect.host;
    if (is_apart && flow.kind() == suspect.kind) usual = std::min(usual, static_cast<double>(flow.bytes_per_second));
  }
  return usual;
}

// Names its hosts, and words the finding.
void describe(SlowLink& link, const Suspect& suspect, const std::vector<NetFlow>& flows, const JobStatus& status) {
  std::set<int> other_hosts;
  for (const NetFlow& flow : flows) {
    if (!suspect.has(flow)) continue;
    const bool is_out = suspect.sends(flow);
    link.host = status.host_of(is_out ? flow.from : flow.to);
    other_hosts.insert(is_out ? flow.to_host : flow.from_host);
    link.other_host = other_hosts.size() > 1 ? "" : status.host_of(is_out ? flow.to : flow.from);
  }
  link.sentence = fmt::format(
      "The link {} ({}) is slow. It was busy for {} of {}. Messages crossed it at {}, and the other links at {}.",
      link.other_host.empty() ? "of " + link.host : fmt::format("between {} and {}", link.host, link.other_host),
      link.interface, format_percent(link.busy), describe_window(status.summary, NetFlow::longest_window),
      format_bit_rate(link.bytes_per_second), format_bit_rate(link.usual_bytes_per_second));
}

std::set<Suspect> suspects_among(const std::vector<NetFlow>& flows) {
  std::set<Suspect> suspects;
  for (const NetFlow& flow : flows) {
    for (const bool both_ways : {false, true}) {
      suspects.insert({flow.from_host, flow.interface, flow.kind(), true, both_ways});
      suspects.insert({flow.to_host, flow.interface, flow.kind(), both_ways, true});
    }
  }
  return suspects;
}

struct Finding {
  Suspect suspect;
  SlowLink link;
  // Of its rate, allowing for sharers, to that of all flows. The usual rate would not do: it is highest for the
  // suspect that leaves only idle links, such as the parent of a slow leaf.
  double ratio = 0;
};

// The slowest first.
std::vector<Finding> find_slow_suspects(const std::vector<NetFlow>& flows, std::map<std::string, FlowTotal>& totals,
                                        const Summary& summary, double least_to_matter) {
  std::vector<Finding> slow;
  for (const Suspect& suspect : suspects_among(flows)) {
    const FlowTotal own = total_of(suspect, flows), all = totals[suspect.kind];
    const double busy = busy_time_of(suspect, flows, summary);
    if (own.flows >= all.flows || own.busy >= all.busy || busy < least_to_matter) continue;
    double sharers = 0;
    for (const NetFlow& flow : flows) sharers += suspect.has(flow) ? sharers_of(flow, flows) : 0;
    const double usual_sharers = static_cast<double>(all.flows) / static_cast<double>(all.receivers);
    const double sharing = std::max(sharers / static_cast<double>(own.flows) / usual_sharers, 1.0);
    const FlowTotal others = all.without(own);
    const double usual =
        static_cast<double>(others.bytes_per_second) / Share::fraction(static_cast<double>(others.busy_to_compare));
    const double ratio = rate_of(own) * sharing / rate_to_match(suspect, flows, all, usual);
    if (ratio >= slow_below || is_only_crowded(suspect, flows, all, summary) ||
        is_slow_to_only_one_of_several(suspect, flows))
      continue;
    if (sharing > 1 && busy * (1 - ratio) < least_loss_to_a_shared_link * summary.mean_time_in_calls()) continue;
    slow.push_back(
        {suspect, {"", "", suspect.interface, rate_of(own), usual, busy}, rate_of(own) * sharing / rate_of(all)});
  }
  std::ranges::stable_sort(slow, {}, &Finding::ratio);
  return slow;
}

// One direction of a slow host is always a little slower than the other, and would blame its neighbour as much.
const Finding& widen_slowest(const std::vector<Finding>& slow, const std::vector<NetFlow>& flows) {
  const Suspect& slowest = slow.front().suspect;
  const auto adds_slow_flows = [&](const Finding& wider) {
    FlowTotal added;
    for (const NetFlow& flow : flows) {
      if (slowest.has(flow) && !wider.suspect.has(flow)) return false;
      if (!slowest.has(flow) && wider.suspect.has(flow)) added.add(flow);
    }
    return added.busy != 0 && rate_of(added) < slow_below * wider.link.usual_bytes_per_second;
  };
  const auto wider = std::ranges::find_if(slow, adds_slow_flows);
  return wider == slow.end() ? slow.front() : *wider;
}

// A late rank sends at once what the others have spread out, so its link may be the only one that is ever full.
bool is_due_to(const std::vector<LateRanks>& all_late, const Suspect& suspect, const std::vector<NetFlow>& flows) {
  const auto is_late = [&](int rank) {
    return std::ranges::any_of(all_late,
                               [&](const LateRanks& late) { return std::ranges::count(late.ranks, rank) != 0; });
  };
  return std::ranges::all_of(
      flows, [&](const NetFlow& flow) { return !suspect.has(flow) || is_late(flow.from) || is_late(flow.to); });
}

}  // namespace

std::vector<SlowLink> find_slow_links(const JobStatus& status) {
  const Summary& summary = status.summary;
  if (summary.window_ms < least_window_ms) return {};
  const std::vector<LateRanks> late = find_late_ranks(status);
  std::vector<NetFlow> flows = summary.flows;
  std::map<std::string, FlowTotal> totals = summary.flow_totals;
  double least_to_matter = std::max(least_busy, least_part_of_calls * summary.mean_time_in_calls());
  if (!late.empty()) least_to_matter = std::max(least_to_matter, least_part_of_the_slowest * late.front().waited);
  std::vector<SlowLink> links;
  while (links.size() < most_links_named) {
    const std::vector<Finding> slow = find_slow_suspects(flows, totals, summary, least_to_matter);
    if (slow.empty()) break;
    const Finding& slowest = widen_slowest(slow, flows);
    const Suspect& suspect = slowest.suspect;
    if (!is_due_to(late, suspect, flows)) describe(links.emplace_back(slowest.link), suspect, flows, status);
    least_to_matter = std::max(least_to_matter, least_part_of_the_slowest * slowest.link.busy);
    const Suspect both_ways{suspect.host, suspect.interface, suspect.kind, true, true};
    totals[suspect.kind] = totals[suspect.kind].without(total_of(both_ways, flows));
    std::erase_if(flows, [&](const NetFlow& flow) { return both_ways.has(flow); });
  }
  return links;
}

std::optional<std::string> describe_busy_network(const Summary& summary) {
  double most_busy = 0, rate = 0;
  for (const Suspect& link : suspects_among(summary.flows)) {
    const double busy = busy_time_of(link, summary.flows, summary);
    if ((link.has_incoming && link.has_outgoing) || busy <= most_busy) continue;
    most_busy = busy;
    rate = static_cast<double>(total_of(link, summary.flows).bytes_per_second) / busy;
  }
  if (most_busy < std::max(0.1, summary.mean_time_in_calls() / 2)) return {};
  return fmt::format("The network sets the pace of the calls. The busiest link was busy for {} of {}, at {}.",
                     format_percent(most_busy), describe_window(summary, NetFlow::longest_window),
                     format_bit_rate(rate));
}

}  // namespace tutti
