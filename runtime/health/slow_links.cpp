// Links that are slow. All links of a ring carry the same bytes in a step, but the slow one is busy for longest, so
// they are compared by their rate while busy.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "health/slowness.h"

namespace tutti {
namespace {

constexpr size_t most_links_named = 4;
constexpr double slow_below = 0.45;
// Two of three flows in a ring of three hosts touch the slow one.
constexpr double usual_quantile = 0.75;
// Of the time in calls, and of all time.
constexpr double least_part_of_calls = 0.25, least_busy = 0.02;

using Flows = std::vector<const NetFlow*>;

// One direction of a host's interface, as far as these flows load it.
struct LinkEnd {
  double busy = 0;
  double bytes_per_second = 0;
};

// Flows may run together or in turn. Those of a link that sets the pace fill the calls' time between them.
LinkEnd end_of(const NetFlow& flow, int NetFlow::*host, const Flows& flows, const Summary& summary) {
  double bytes = 0, longest = 0, sum = 0;
  for (const NetFlow* other : flows) {
    if (other->*host != flow.*host || other->interface != flow.interface) continue;
    const double busy = Share::fraction(other->busy);
    bytes += static_cast<double>(other->bytes_per_second) * busy;
    longest = std::max(longest, busy);
    sum += busy;
  }
  const double busy = std::max(longest, std::min(sum, summary.mean_time_in_calls()));
  return {busy, bytes / std::max(busy, 1e-6)};
}

LinkEnd fuller_end_of(const NetFlow& flow, const Flows& flows, const Summary& summary) {
  const LinkEnd out = end_of(flow, &NetFlow::from_host, flows, summary),
                in = end_of(flow, &NetFlow::to_host, flows, summary);
  return out.bytes_per_second >= in.bytes_per_second ? out : in;
}

// A flow that shares an end with others, as at the root of a tree, is slow although its link is not.
Flows find_slow_flows(const Summary& summary, double usual_of_ends) {
  const double usual = summary.rates_of_flows.quantile(usual_quantile);
  Flows suspects, slow;
  for (const NetFlow& flow : summary.flows) {
    if (static_cast<double>(flow.bytes_per_second) < slow_below * usual) suspects.push_back(&flow);
  }
  for (const NetFlow* flow : suspects) {
    const LinkEnd end = fuller_end_of(*flow, suspects, summary);
    if (end.bytes_per_second < slow_below * usual_of_ends &&
        end.busy >= std::max(least_busy, least_part_of_calls * summary.mean_time_in_calls()))
      slow.push_back(flow);
  }
  return slow;
}

std::set<int> other_hosts_of(int host, const Flows& flows) {
  std::set<int> others;
  for (const NetFlow* flow : flows) {
    if (flow->from_host == host) others.insert(flow->to_host);
    if (flow->to_host == host) others.insert(flow->from_host);
  }
  return others;
}

// Takes the flows that the link explains out of the list: those of the host with most slow ways, or else the first.
SlowLink take_slowest_link(const JobStatus& status, Flows& flows, double usual) {
  const NetFlow* first = flows.front();
  int host = first->from_host;
  for (const NetFlow* flow : flows) {
    for (const int end : {flow->from_host, flow->to_host}) {
      if (other_hosts_of(end, flows).size() <= other_hosts_of(host, flows).size()) continue;
      host = end;
      first = flow;
    }
  }
  const bool is_sender = first->from_host == host;
  const LinkEnd end = end_of(*first, is_sender ? &NetFlow::from_host : &NetFlow::to_host, flows, status.summary);
  SlowLink link{status.host_of(is_sender ? first->from : first->to),
                other_hosts_of(host, flows).size() > 1 ? "" : status.host_of(is_sender ? first->to : first->from),
                first->interface,
                end.bytes_per_second,
                usual,
                end.busy};
  std::erase_if(flows, [&](const NetFlow* flow) { return flow->from_host == host || flow->to_host == host; });
  link.sentence = fmt::format(
      "The link {} ({}) is slow. It was busy for {} of {} and carried {}, where the others carry {}.",
      link.other_host.empty() ? "of " + link.host : fmt::format("between {} and {}", link.host, link.other_host),
      link.interface, format_percent(link.busy), describe_window(status.summary),
      format_bit_rate(link.bytes_per_second), format_bit_rate(usual));
  return link;
}

}  // namespace

std::vector<SlowLink> find_slow_links(const JobStatus& status) {
  const Summary& summary = status.summary;
  const double usual = std::max(summary.rates_of_flows.quantile(usual_quantile), summary.rates_of_ends.quantile(0.5));
  std::vector<SlowLink> links;
  for (Flows flows = find_slow_flows(summary, usual); !flows.empty() && links.size() < most_links_named;)
    links.push_back(take_slowest_link(status, flows, usual));
  return links;
}

std::optional<std::string> describe_busy_network(const Summary& summary) {
  Flows flows;
  for (const NetFlow& flow : summary.flows) flows.push_back(&flow);
  if (flows.empty()) return {};
  const LinkEnd end = fuller_end_of(*flows.front(), flows, summary);
  if (end.busy < std::max(0.1, summary.mean_time_in_calls() / 2)) return {};
  return fmt::format("The network sets the pace of the calls. The busiest link was busy for {} of {}, at {}.",
                     format_percent(end.busy), describe_window(summary), format_bit_rate(end.bytes_per_second));
}

}  // namespace tutti
