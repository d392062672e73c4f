#include "health/meter.h"

#include <bit>
#include <cmath>

#include "health/diagnosis.h"

namespace tutti {
namespace {

constexpr Duration window_length = CallSamples::lifetime;
// The time of fewer is too much a matter of chance.
constexpr uint64_t least_timed_bytes_of_a_flow = 512 << 10;

// Between the two readings.
std::vector<net::Traffic> traffic_between(const std::vector<net::Traffic>& then, std::vector<net::Traffic> now) {
  for (net::Traffic& traffic : now) {
    for (const net::Traffic& old : std::ranges::equal_range(then, traffic.world_rank, {}, &net::Traffic::world_rank)) {
      if (old.is_for_gpu != traffic.is_for_gpu || old.interface != traffic.interface) continue;
      const auto subtract = [&](auto member) { traffic.*member -= std::min(traffic.*member, old.*member); };
      using T = net::Traffic;
      for (const auto member : {&T::sent_bytes, &T::received_bytes, &T::resent_bytes, &T::failovers,
                                &T::bytes_of_all_rails, &T::timed_bytes})
        subtract(member);
      subtract(&T::time);
    }
  }
  return now;
}

// In bytes a second, of all rails of the connection together. Nothing where too little was timed.
std::optional<double> rate_while_busy(const net::Traffic& traffic) {
  if (traffic.timed_bytes < least_timed_bytes_of_a_flow || traffic.time == Duration{}) return {};
  return static_cast<double>(traffic.timed_bytes) / to_seconds(traffic.time);
}

void add_waits(GroupSummary& summary, const GroupReport& group, const RankReport& report) {
  if (report.stalls.empty()) {
    summary.free_count = 1;
    summary.furthest_behind = {{group.begun, report.rank}};
  }
  for (const Stall& stall : report.stalls) {
    if (stall.group_id != group.id) continue;
    if (summary.stalled == 0 || stall.call.kind != CallKind::transfer) summary.latest_stalled_call = stall.call;
    summary.stalled = 1;
    summary.longest_wait_ms = std::max(summary.longest_wait_ms, stall.waited_ms);
  }
}

void add_calls(GroupSummary& summary, const CallCounters::Total& calls, const RankRow& row, Duration window) {
  if (calls.calls == 0 && calls.time == Duration{}) return;
  summary.active = 1;
  summary.calls = calls.calls;
  summary.bytes = calls.bytes;
  summary.in_this_group = Share::of(calls.time, window);
  summary.in_any_group = row.in_calls;
  summary.least_in_calls = {{row.rank, Share::of(calls.time, window), row.in_calls,
                             static_cast<uint32_t>(std::min<uint64_t>(calls.calls, UINT32_MAX))}};
}

}  // namespace

Meter::Meter(const Roster& roster, Control& control, Health& health, Mesh& mesh, int slowness)
    : roster_(roster), health_(health), mesh_(mesh), interval_(std::min(slowness, 5) * 1s) {
  readings_.push_back({Clock::now()});
  control.add_chore([this](std::vector<pollfd>&) { return keep_reading(); });
}

Meter::Reading Meter::read() {
  Reading reading{Clock::now()};
  const CallCounters::Total destroyed = health_.visit_groups([&](const GroupState& group) {
    const CallCounters::Total total = group.counters.total(reading.time);
    reading.calls += total;
    if (total.calls != 0) reading.groups.emplace_back(group.id, total);
  });
  reading.calls += destroyed;
  if (mesh_.network() != nullptr) reading.traffic = mesh_.network()->read_traffic();
  return reading;
}

// On the seconds of the wall clock, so that the readings of different hosts coincide.
Instant Meter::keep_reading() {
  const Instant now = Clock::now();
  if (now < next_reading_) return next_reading_;
  const bool is_first = next_reading_ == Instant{};
  next_reading_ =
      now + interval_ * 3 / 2 - (std::chrono::system_clock::now().time_since_epoch() + interval_ / 2) % interval_;
  if (is_first) return next_reading_;
  try {
    Reading reading = read();
    const std::lock_guard lock(mutex_);
    readings_.push_back(std::move(reading));
    while (readings_.size() > 2 && readings_.front().time < now - window_length - interval_) readings_.pop_front();
  } catch (const std::bad_alloc&) {
    // The control thread has more urgent work, and a gap only makes a window longer or shorter.
  }
  return next_reading_;
}

Meter::Reading Meter::earlier_by(Duration window) {
  const Instant wanted = Clock::now() - window;
  const std::lock_guard lock(mutex_);
  return *std::ranges::min_element(readings_, {}, [&](const Reading& r) { return std::chrono::abs(r.time - wanted); });
}

Duration Meter::longest_window() { return Clock::now() - earlier_by(window_length).time; }

std::vector<Counter> Meter::counters(std::optional<uint64_t> group_id) {
  // Groups may share a name, and peers an interface.
  std::map<std::tuple<Metric, std::string, std::string, int, std::string>, uint64_t> amounts;
  const Instant time = Clock::now();
  health_.visit_groups([&](const GroupState& group) {
    if (group_id && group.id != *group_id && group.id != gpu_lane_id(*group_id)) return;
    for (size_t kind = 0; kind < call_traits.size(); ++kind) {
      const Tally& tally = group.counters.of(static_cast<CallKind>(kind));
      if (tally.calls() == 0) continue;
      const auto add = [&](Metric metric, uint64_t amount) {
        amounts[{metric, group.name, call_traits[kind].name, -1, ""}] += amount;
      };
      add(Metric::calls, tally.calls());
      add(Metric::call_bytes, tally.bytes());
      add(Metric::call_seconds, static_cast<uint64_t>(tally.time(time).count()));
    }
  });
  for (int peer = 0; peer < roster_.size(); ++peer) {
    if (const int64_t waited = health_.nanoseconds_waited_for(peer); waited != 0)
      amounts[{Metric::peer_wait_seconds, "", "", peer, ""}] = static_cast<uint64_t>(waited);
  }
  const Reading then = earlier_by(window_length), now = read();
  const auto of = [&](Metric metric, const net::Traffic& traffic) -> uint64_t& {
    return amounts[{metric, "", "", -1, traffic.interface}];
  };
  for (const net::Traffic& traffic : now.traffic) {
    of(Metric::sent_bytes, traffic) += traffic.sent_bytes;
    of(Metric::received_bytes, traffic) += traffic.received_bytes;
    of(Metric::resent_bytes, traffic) += traffic.resent_bytes;
    of(Metric::failovers, traffic) += traffic.failovers;
  }
  const double seconds = to_seconds(std::max<Duration>(now.time - then.time, 1ms));
  for (const net::Traffic& traffic : traffic_between(then.traffic, now.traffic))
    of(Metric::send_rate, traffic) += static_cast<uint64_t>(static_cast<double>(traffic.sent_bytes) / seconds);

  std::vector<Counter> counters;
  for (const auto& [key, amount] : amounts) {
    const auto& [metric, group, call, peer, interface] = key;
    counters.push_back({metric, amount, group, call, peer, interface});
  }
  return counters;
}

Summary Meter::summarize(const RankReport& report, Duration window) {
  const Reading then = earlier_by(window), now = read();
  window = now.time - then.time;
  const CallCounters::Total calls = now.calls - then.calls;
  RankRow row{report.rank, Share::of(calls.time, window), calls.calls};
  row.activity = describe_activity(report, true);

  Summary summary{.window_ms = window / 1ms, .answered = 1, .in_calls = row.in_calls, .calls = row.calls};
  const std::string state =
      report.stalls.empty() ? "running" : std::string("waiting in ") + name_of(report.stalls[0].call.kind);
  summary.states[state] = RankSet::of(report.rank);
  ++summary.ranks_by_time_in_calls[row.in_calls * Summary::share_buckets / (Share::whole + 1)];

  for (const GroupReport& group : report.groups) {
    GroupSummary& own = summary.groups[group.id] = {group.name, static_cast<uint32_t>(group.size), 1, group.failure};
    add_waits(own, group, report);
    const auto total_in = [&](const Reading& reading) {
      const auto found = std::ranges::lower_bound(reading.groups, group.id, {}, [](const auto& g) { return g.first; });
      return found != reading.groups.end() && found->first == group.id ? std::optional(found->second) : std::nullopt;
    };
    if (const auto total = total_in(now))
      add_calls(own, *total - total_in(then).value_or(CallCounters::Total{}), row, window);
  }
  health_.visit_groups([&](const GroupState& group) {
    const auto own = summary.groups.find(group.id);
    if (own == summary.groups.end()) return;
    for (const CallSamples::Sample& sample : group.counters.samples.since(then.time))
      own->second.samples.push_back({sample.key, std::bit_cast<uint32_t>(sample.seconds), report.rank});
    std::ranges::sort(own->second.samples, {}, &GroupSummary::Sample::key);
  });

  const std::vector<net::Traffic> all_traffic = traffic_between(then.traffic, now.traffic);
  for (const net::Traffic& traffic : all_traffic) {
    row.sent_bytes += traffic.sent_bytes;
    summary.sent_bytes += traffic.sent_bytes;
    summary.resent_bytes += traffic.resent_bytes;
    summary.failovers += traffic.failovers;
  }
  summary.rows.push_back(std::move(row));
  const Reading lately = earlier_by(std::min(window, NetFlow::longest_window));
  add_flows(summary, all_traffic, traffic_between(lately.traffic, now.traffic), now.time - lately.time);
  summary.prune();
  return summary;
}

void Meter::add_flows(Summary& summary, std::span<const net::Traffic> in_window, std::span<const net::Traffic> lately,
                      Duration late_time) const {
  std::set<std::pair<std::string, std::string>> receivers;
  for (size_t index = 0; index < lately.size(); ++index) {
    const net::Traffic& traffic = lately[index];
    const std::optional<double> rate = rate_while_busy(traffic);
    if (roster_.is_local(traffic.world_rank) || !rate || traffic.received_bytes == 0) continue;
    // The rails of a connection are busy together, each with the share that it can carry.
    const auto all = static_cast<double>(std::max(traffic.bytes_of_all_rails, traffic.received_bytes));
    const auto busy_at = [&](double bytes_per_second) {
      return Share::of(Duration(std::llround(1e9 * all / bytes_per_second)), late_time);
    };
    const NetFlow& flow = summary.flows.emplace_back(NetFlow{
        traffic.world_rank, roster_.own_rank, roster_.of(traffic.world_rank).host, roster_.of(roster_.own_rank).host,
        traffic.interface, traffic.received_bytes < traffic.bytes_of_all_rails, busy_at(*rate),
        static_cast<uint64_t>(*rate * static_cast<double>(traffic.received_bytes) / all),
        busy_at(rate_while_busy(in_window[index]).value_or(*rate))});
    FlowTotal& total = summary.flow_totals[flow.kind()];
    total.add(flow);
    total.receivers += receivers.emplace(flow.kind(), flow.interface).second ? 1 : 0;
  }
}

}  // namespace tutti
