// What some ranks have done lately, in a size that does not grow with their number: sums, and the few
// extremes that could be a cause. Summaries of different ranks merge, in any order. Plain data; ranks are the world's.
//
// Only a group that has members both inside and outside a summary must be kept in it whatever it looks like.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "call/signature.h"
#include "support/clock.h"

namespace tutti {

// A part of a rank's time.
struct Share {
  static constexpr int64_t whole = 1'000'000;
  static uint32_t of(Duration part, Duration all);
  static double fraction(double share) { return share / whole; }
};

// How many ranks, and the lowest of them.
struct RankSet {
  struct Range {
    int32_t first = 0;
    int32_t last = 0;
  };
  static constexpr size_t most_ranges = 8;

  uint32_t count = 0;
  std::vector<Range> ranges;

  static auto fields(auto& self) { return std::tie(self.count, self.ranges); }
  static RankSet of(int rank) { return {1, {{rank, rank}}}; }
  void merge(const RankSet& other);
  // "rank 3", "ranks 0-4,6" or "5000 ranks (0-4,6,...)".
  std::string describe() const;
};

struct RankRow {
  int rank = 0;
  uint32_t in_calls = 0;  // A share.
  uint64_t calls = 0;
  uint64_t sent_bytes = 0;  // Through the network.
  std::string activity;

  static auto fields(auto& self) {
    return std::tie(self.rank, self.in_calls, self.calls, self.sent_bytes, self.activity);
  }
};

struct GroupSummary {
  static constexpr size_t most_members = 16;

  struct Member {
    int32_t rank = 0;
    uint32_t in_this_group = 0;  // Shares.
    uint32_t in_any_group = 0;
    uint32_t calls = 0;
  };
  // A collective that all active members have timed. They end together, so whoever took least time came last.
  struct Sample {
    uint32_t key = 0;
    uint32_t least_time = 0;  // The bits of a float, which sort as it does.
    int32_t last_rank = 0;
  };
  // A member that is stalled nowhere.
  struct Free {
    uint64_t begun = 0;
    int64_t rank = 0;
  };

  std::string name;
  uint32_t size = 0;
  uint32_t heard = 0;
  std::string failure;

  // Over the active members, which are those that spent time in a call.
  uint32_t active = 0;
  uint64_t calls = 0;
  uint64_t bytes = 0;
  uint64_t in_this_group = 0;
  uint64_t in_any_group = 0;
  std::vector<Member> least_in_calls;
  std::vector<Sample> samples;  // By key.

  uint32_t stalled = 0;
  int64_t longest_wait_ms = 0;
  Signature latest_stalled_call;  // A collective, if any member is stalled in one.
  uint32_t free_count = 0;
  std::vector<Free> furthest_behind;

  static auto fields(auto& self) {
    return std::tie(self.name, self.size, self.heard, self.failure, self.active, self.calls, self.bytes,
                    self.in_this_group, self.in_any_group, self.least_in_calls, self.samples, self.stalled,
                    self.longest_wait_ms, self.latest_stalled_call, self.free_count, self.furthest_behind);
  }
  void merge(const GroupSummary& other);

  // How much more of their time the others spent in this group's calls. 0 unless the member's own work explains it:
  // one that comes late because it waits in another group is no cause.
  double lateness_of(const Member& member) const;
  // The members that the stalled ones wait for, as far as they are among those kept.
  std::vector<int> absent_members() const;
};

// Long messages from one rank to another, over one interface.
struct NetFlow {
  // Less than the summary's, since a rate shows a fault only once that has lasted for most of the window.
  static constexpr Duration longest_window = 5s;

  int from = 0;
  int to = 0;
  int from_host = 0;
  int to_host = 0;
  std::string interface;  // The receiver's.
  bool is_one_of_several_rails = false;
  uint32_t busy = 0;              // A share.
  uint64_t bytes_per_second = 0;  // While it was busy.
  // What `busy` would be at its rate over the summary's whole window. A link that begins to idle, as when a rank has
  // become late, is left with bursts and seems faster than it is. So others are compared with the longer of the two.
  uint32_t busy_at_earlier_rate = 0;

  static auto fields(auto& self) {
    return std::tie(self.from, self.to, self.from_host, self.to_host, self.interface, self.is_one_of_several_rails,
                    self.busy, self.bytes_per_second, self.busy_at_earlier_rate);
  }
  // Flows of one kind should be equally fast. A host's rails may differ by design, but then on all hosts alike.
  std::string kind() const { return is_one_of_several_rails ? interface : ""; }
};

struct FlowTotal {
  uint64_t flows = 0;
  uint64_t receivers = 0;         // Pairs of a rank and an interface.
  uint64_t busy = 0;              // A sum of shares.
  uint64_t bytes_per_second = 0;  // Over all of the time.
  uint64_t busy_to_compare = 0;

  void add(const NetFlow& flow) {
    ++flows;
    busy += flow.busy;
    busy_to_compare += std::max(flow.busy, flow.busy_at_earlier_rate);
    bytes_per_second += static_cast<uint64_t>(static_cast<double>(flow.bytes_per_second) * Share::fraction(flow.busy));
  }
  FlowTotal with(const FlowTotal& more) const {
    return {flows + more.flows, receivers + more.receivers, busy + more.busy, bytes_per_second + more.bytes_per_second,
            busy_to_compare + more.busy_to_compare};
  }
  // Its receivers may have other flows, so they stay.
  FlowTotal without(const FlowTotal& part) const {
    return {flows - part.flows, receivers, busy - part.busy, bytes_per_second - part.bytes_per_second,
            busy_to_compare - part.busy_to_compare};
  }
};

struct Summary {
  static constexpr size_t most_rows = 64;
  static constexpr size_t most_whole_groups = 32;
  static constexpr size_t most_groups_with_samples = 1024;
  static constexpr size_t most_flows = 128;
  static constexpr size_t share_buckets = 20;

  int64_t window_ms = 0;  // How far back it looks.
  uint32_t answered = 0;
  std::map<std::string, RankSet> states;  // By a phrase such as "waiting in all_reduce".

  // Sums over the ranks that answered.
  uint64_t in_calls = 0;
  uint64_t calls = 0;
  uint64_t sent_bytes = 0;
  uint64_t resent_bytes = 0;
  uint64_t failovers = 0;
  std::array<uint32_t, share_buckets> ranks_by_time_in_calls{};

  std::vector<RankRow> rows;  // Those that spent least time in calls, in that order.
  std::map<uint64_t, GroupSummary> groups;

  std::vector<NetFlow> flows;                    // The busiest, in that order.
  std::map<std::string, FlowTotal> flow_totals;  // By the flows' kind.

  static auto fields(auto& self) {
    return std::tie(self.window_ms, self.answered, self.states, self.in_calls, self.calls, self.sent_bytes,
                    self.resent_bytes, self.failovers, self.ranks_by_time_in_calls, self.rows, self.groups, self.flows,
                    self.flow_totals);
  }
  void merge(const Summary& other);
  // Drops what cannot matter any more. Merging does it too.
  void prune();
  double window_seconds() const { return static_cast<double>(std::max<int64_t>(window_ms, 1)) / 1000; }
  double mean_time_in_calls() const { return Share::fraction(static_cast<double>(in_calls) / std::max(answered, 1U)); }
};

inline constexpr const char* silent_state = "not answering";
inline constexpr const char* gone_state = "exited";

}  // namespace tutti
