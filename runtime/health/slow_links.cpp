// Links that are slow. All links of a ring carry the same bytes in a step, but the slow one is busy for longest, so
// they are compared by their rate while busy. The usual rate is all other flows' bytes over their time. In that, a link
// counts the less the more it idles, which is when short bursts make it look faster than it is.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "health/slowness.h"

namespace tutti {
namespace {

constexpr size_t most_links_named = 4;
constexpr double slow_below = 0.45;
// Of the time in calls, and of all time.
constexpr double least_part_of_calls = 0.25, least_busy = 0.02;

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
    return (sends(flow) || (has_incoming && flow.to_host == host)) && flow.interface == interface && flow.kind() == kind;
  }
};

double rate_of(const FlowTotal& total) {
  return static_cast<double>(total.bytes_per_second) / Share::fraction(static_cast<double>(total.busy));
}

FlowTotal total_of(const Suspect& suspect, const std::vector<NetFlow>& flows) {
  FlowTotal total;
  std::set<std::pair<int, bool>> ends;
  for (const NetFlow& flow : flows) {
    if (!suspect.has(flow)) continue;
    total.add(flow);
    ends.emplace(suspect.sends(flow) ? flow.from : flow.to, suspect.sends(flow));
  }
  total.ends = ends.size();
  return total;
}

// Flows may run together or in turn. Those of a link that sets the pace fill the calls' time between them.
double busy_time_of(const Suspect& suspect, const std::vector<NetFlow>& flows, const Summary& summary) {
  double longest = 0;
  std::array<double, 2> sums{};
  for (const NetFlow& flow : flows) {
    if (!suspect.has(flow)) continue;
    longest = std::max(longest, Share::fraction(flow.busy));
    sums[suspect.sends(flow) ? 1 : 0] += Share::fraction(flow.busy);
  }
  return std::max(longest, std::min(std::max(sums[0], sums[1]), summary.mean_time_in_calls()));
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
      link.interface, format_percent(link.busy), describe_window(status.summary),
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

}  // namespace

std::vector<SlowLink> find_slow_links(const JobStatus& status) {
  const Summary& summary = status.summary;
  std::vector<NetFlow> flows = summary.flows;
  std::map<std::string, FlowTotal> totals = summary.flow_totals;
  std::vector<SlowLink> links;
  while (links.size() < most_links_named) {
    std::optional<std::pair<Suspect, SlowLink>> slowest;
    double least_ratio = slow_below;
    for (const Suspect& suspect : suspects_among(flows)) {
      const FlowTotal own = total_of(suspect, flows), all = totals[suspect.kind];
      const double busy = busy_time_of(suspect, flows, summary);
      if (own.flows >= all.flows || own.busy >= all.busy ||
          busy < std::max(least_busy, least_part_of_calls * summary.mean_time_in_calls()))
        continue;
      // The root of a tree shares its link among more flows than most ranks do.
      const auto flows_an_end = [](const FlowTotal& t) { return static_cast<double>(t.flows) / static_cast<double>(t.ends); };
      const double usual = rate_of(all.without(own));
      const double ratio = rate_of(own) * std::max(flows_an_end(own) / flows_an_end(all), 1.0) / usual;
      if (!(ratio < least_ratio)) continue;
      least_ratio = ratio;
      slowest.emplace(suspect, SlowLink{.interface = suspect.interface,
                                        .bytes_per_second = rate_of(own),
                                        .usual_bytes_per_second = usual,
                                        .busy = busy});
    }
    if (!slowest) break;
    const Suspect& suspect = slowest->first;
    describe(links.emplace_back(slowest->second), suspect, flows, status);
    const Suspect whole_link{suspect.host, suspect.interface, suspect.kind, true, true};
    totals[suspect.kind] = totals[suspect.kind].without(total_of(whole_link, flows));
    std::erase_if(flows, [&](const NetFlow& flow) { return whole_link.has(flow); });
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
                     format_percent(most_busy), describe_window(summary), format_bit_rate(rate));
}

}  // namespace tutti
