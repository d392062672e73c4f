// Summaries of jobs that are only described: what survives the way up the tree, and what is concluded from it.
#include <gmock/gmock.h>

#include <random>
#include <set>

#include "health/slowness.h"
#include "status/views.h"
#include "support/text.h"

namespace tutti::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// Eight ranks on each host form a "tp" group, and every eighth rank a "dp" group. A step is a call of each after 50 ms
// of work, so all ranks keep the pace of the slowest. Each "dp" group is a ring.
struct DescribedJob {
  int size = 0;
  int late_rank = -1;  // It works for 60 ms.
  int slow_host = -1;  // One of its adapters carries a quarter.
  int absent_rank = -1;

  Summary summary_of(int rank) const {
    constexpr double calls = 100, call_ms = 20;
    const double jitter = static_cast<double>(std::minstd_rand(static_cast<unsigned>(rank) + 1)() % 100) / 100;
    const double work = rank == late_rank ? 60 : 49 + jitter;
    const double out_of_tp = late_rank >= 0 && rank / 8 == late_rank / 8 ? 60 : 50, slowest = late_rank >= 0 ? 60 : 50;
    const auto share = [&](double ms) { return static_cast<uint32_t>(ms / (slowest + call_ms) * Share::whole); };
    const uint32_t in_tp = share(out_of_tp - work), in_dp = share(slowest - out_of_tp + call_ms), all = in_tp + in_dp;

    Summary summary{.window_ms = static_cast<int64_t>(calls * (slowest + call_ms)), .answered = 1, .in_calls = all};
    const bool is_stalled = absent_rank >= 0 && rank != absent_rank;
    summary.states[is_stalled ? "waiting in all_reduce" : "running"] = RankSet::of(rank);
    summary.rows = {{rank, all, 200, 1 << 30, std::string(100, 'x')}};
    ++summary.ranks_by_time_in_calls[all * Summary::share_buckets / Share::whole];
    const auto add_group = [&](uint64_t id, const std::string& name, int members, uint32_t time, bool waits_here) {
      GroupSummary& group = summary.groups[id] = {name, static_cast<uint32_t>(members), 1, "", 1, 100, 0, time, all};
      group.least_in_calls = {{rank, time, all, 100}};
      for (uint32_t key = 0; key < 64; ++key) group.samples.push_back({key, time, rank});
      if (absent_rank >= 0 && !is_stalled) group.free_count = 1, group.furthest_behind = {{41, rank}};
      if (is_stalled && waits_here) group.stalled = 1, group.longest_wait_ms = 5000, group.latest_stalled_call = {42};
    };
    const bool is_beside_absent = rank / 8 == absent_rank / 8;
    add_group(100 + static_cast<uint64_t>(rank / 8), "tp " + std::to_string(rank / 8), 8, in_tp, is_beside_absent);
    add_group(static_cast<uint64_t>(rank % 8), "dp " + std::to_string(rank % 8), size / 8, in_dp, !is_beside_absent);

    const int next = (rank + 8) % size;
    const double slowdown = rank % 8 == 3 && (rank / 8 == slow_host || next / 8 == slow_host) ? 4 : 1;
    const auto rate = static_cast<uint64_t>((12e9 + 1e9 * jitter) / slowdown);
    summary.flows = {{rank, next, rank / 8, next / 8, "mlx5_" + std::to_string(rank % 8), false,
                      share(call_ms / 4 * slowdown), rate}};
    summary.flow_totals[""] = {.receivers = 1};
    summary.flow_totals[""].add(summary.flows[0]);
    return summary;
  }

  // As the census does it, from any root.
  Summary gather(int first, int span, size_t& longest_message) const {
    Summary summary = summary_of(first % size);
    for (int distance = 1; distance < span; distance *= 2) {
      const Writer answer =
          Writer().put(gather(first + distance, std::min(distance, span - distance), longest_message));
      longest_message = std::max(longest_message, answer.bytes().size());
      summary.merge(Reader(answer.bytes()).get<Summary>());
    }
    return summary;
  }

  JobStatus status(int root = 0) const {
    size_t longest_message = 0;
    JobStatus status{.size = size, .summary = gather(root, size, longest_message)};
    EXPECT_LT(longest_message, 80 << 10);
    for (int rank = 0; rank < size; ++rank) status.host_names[rank] = "node" + std::to_string(rank / 8);
    return status;
  }
};

void expect_causes_among(int size) {
  const int rank = size / 3, host = size / 12;
  const JobStatus status = DescribedJob{size, rank, host}.status(size / 7);
  EXPECT_EQ(status.summary.answered, size);
  EXPECT_EQ(status.summary.states.at("running").describe(), "ranks 0-" + std::to_string(size - 1));
  // Its seven neighbours come late to their "dp" groups too. The others work for 49.5 ms on average.
  const std::vector<LateRanks> late = find_late_ranks(status);
  ASSERT_EQ(late.size(), 1);
  EXPECT_THAT(late[0].ranks, ElementsAre(rank));
  EXPECT_EQ(late[0].came_last, 1);
  EXPECT_NEAR(late[0].waited_seconds_a_call, 10.5e-3, 0.6e-3);
  const std::vector<SlowLink> links = find_slow_links(status);
  ASSERT_EQ(links.size(), 1);
  EXPECT_THAT(links[0].sentence, HasSubstr("The link of node" + std::to_string(host) + " (mlx5_3) is slow"));
  EXPECT_NEAR(links[0].bytes_per_second / links[0].usual_bytes_per_second, 0.25, 0.03);
}

TEST(Summary, KeepsTheCausesInMessagesThatDoNotGrowWithTheJob) {
  expect_causes_among(1000);
  expect_causes_among(100'000);
}

TEST(Summary, OfABalancedJobNamesNobody) { EXPECT_THAT(status::findings_of(DescribedJob{1000}.status()), IsEmpty()); }

TEST(Summary, NamesTheRankThatAllWaitFor) {
  EXPECT_THAT(
      status::findings_of(DescribedJob{.size = 2000, .absent_rank = 1234}.status(77)),
      ElementsAre(HasSubstr("of 250 ranks have waited up to 5.0 s. World rank 1234 (node154) is not in this call")));
}

TEST(Summary, ListsRanksAsRangesWhileTheyAreFew) {
  RankSet ranks;
  for (const int rank : {6, 2, 0, 1}) ranks.merge(RankSet::of(rank));
  EXPECT_EQ(ranks.describe(), "ranks 0-2,6");
  for (int rank = 100; rank > 8; rank -= 2) ranks.merge(RankSet::of(rank));
  EXPECT_EQ(ranks.describe(), "50 ranks (0-2,6,10,12,14,16,18,20,...)");
}

// One rank receives from three at once, so each of those flows has a third of the rate. Six others work in pairs.
TEST(Summary, DoesNotTakeALinkThatIsSharedForASlowOne) {
  const auto with_root_at = [](uint64_t rate) {
    JobStatus status{.size = 10, .summary = {.window_ms = 10'000, .answered = 10, .in_calls = 10 * 600'000}};
    status.host_names = {{0, "root"}};
    Summary& summary = status.summary;
    for (int from = 1; from < 10; ++from) {
      const int to = from < 4 ? 0 : from ^ 1;
      summary.flows.push_back({from, to, from, to, "eth0", false, 500'000, to == 0 ? rate / 3 : 120'000'000});
      summary.flow_totals[""].add(summary.flows.back());
    }
    summary.flow_totals[""].receivers = 7;
    return status::findings_of(status);
  };
  EXPECT_THAT(with_root_at(120'000'000), IsEmpty());
  EXPECT_THAT(with_root_at(30'000'000), ElementsAre(HasSubstr("The link of root (eth0) is slow")));
}

struct DescribedFlows {
  std::vector<int> host_of_rank;
  Summary summary{.window_ms = 10'000, .answered = 1, .in_calls = 600'000};
  std::set<int> receivers;

  void add(int from, int to, double busy, double megabits, double busy_at_earlier_rate = 0) {
    summary.flows.push_back({from, to, host_of_rank[from], host_of_rank[to], "eth0", false,
                             static_cast<uint32_t>(busy * Share::whole), static_cast<uint64_t>(megabits * 125'000),
                             static_cast<uint32_t>(busy_at_earlier_rate * Share::whole)});
    summary.flow_totals[""].add(summary.flows.back());
    summary.flow_totals[""].receivers += receivers.insert(to).second ? 1 : 0;
  }
  std::vector<std::string> findings() const {
    JobStatus status{.summary = summary};
    for (const int rank : receivers) status.host_names[rank] = "node" + std::to_string(host_of_rank[rank]);
    return status::findings_of(status);
  }
};

// The rates are as on pretend hosts at 1 Gbit/s, where those that only relay see bursts.
TEST(Summary, DoesNotBlameTheRootOfAGatherThatAlsoBroadcasts) {
  const auto with_root_at = [](double megabits) {
    DescribedFlows job{{0, 1, 2, 3}};
    for (const int from : {1, 2, 3}) job.add(from, 0, 0.4, megabits / 3);
    for (const int to : {1, 2}) job.add(0, to, 0.08, megabits);
    job.add(1, 3, 0.06, 1500);
    job.add(2, 1, 0.06, 1500);
    return job.findings();
  };
  EXPECT_THAT(with_root_at(1000), IsEmpty());
  EXPECT_THAT(with_root_at(250), ElementsAre(HasSubstr("The link of node0")));
}

// An all-to-all among eight ranks on one host and one on each of two others.
TEST(Summary, DoesNotBlameTheHostWithMostRanks) {
  const auto with_first_host_at = [](double megabits) {
    DescribedFlows job{{0, 0, 0, 0, 0, 0, 0, 0, 1, 2}};
    const double rest = 1000 - megabits / 2;
    for (const int lone : {8, 9}) {
      for (int rank = 0; rank < 8; ++rank) {
        job.add(rank, lone, 0.6, megabits / 16);
        job.add(lone, rank, 0.6, megabits / 16);
      }
      job.add(lone, lone ^ 1, 0.6 * megabits / 16 / rest, rest);
    }
    return job.findings();
  };
  EXPECT_THAT(with_first_host_at(1000), IsEmpty());
  EXPECT_THAT(with_first_host_at(250), ElementsAre(HasSubstr("The link of node0")));
}

// The rates are as in a tree on pretend hosts, some seconds after the link of node3 has become slow.
TEST(Summary, NamesASlowLeafAndNotItsParent) {
  DescribedFlows job{{0, 1, 2, 3}};
  for (const auto& [leaf, parent, busy, megabits] :
       {std::tuple{3, 2, 0.4, 450}, {2, 0, 0.1, 1800}, {1, 0, 0.005, 36'000}}) {
    job.add(leaf, parent, busy, megabits);
    job.add(parent, leaf, busy, megabits);
  }
  EXPECT_THAT(job.findings(), ElementsAre(testing::AllOf(HasSubstr("The link between"), HasSubstr("node3"))));
  job.summary.window_ms = 1000;
  EXPECT_THAT(job.findings(), IsEmpty()) << "the job has just begun";
}

// The rates are as in a tree on pretend hosts, when rank 2 has been late for too short a time to be named.
TEST(Summary, ComparesALinkWithWhatOthersCarriedBeforeTheyBeganToIdle) {
  const auto with_earlier_rates = [](double share_of_present) {
    DescribedFlows job{{0, 1, 2, 3}};
    for (const auto& [from, to] : {std::pair{0, 2}, {2, 0}, {2, 3}, {3, 2}}) job.add(from, to, 0.3, 850);
    for (const int from : {0, 1}) job.add(from, 1 - from, 0.04, 6400, 0.04 / share_of_present);
    return job.findings();
  };
  EXPECT_THAT(with_earlier_rates(1), ElementsAre(HasSubstr("node2")));
  EXPECT_THAT(with_earlier_rates(0.3), IsEmpty());
}

// The rates are as in a double tree on pretend hosts, where node1 sends most at once.
TEST(Summary, DoesNotBlameTheOnlyLinkThatIsEverFull) {
  const auto with_node1_at = [](double share_of_rate) {
    DescribedFlows job{{0, 1, 2, 3}};
    job.summary.in_calls = static_cast<uint64_t>(370'000 / std::sqrt(share_of_rate));
    for (const auto& [from, to, megabits, units] : {std::tuple{0, 1, 750, 2},
                                                    {1, 0, 680, 2},
                                                    {1, 2, 780, 1},
                                                    {1, 3, 940, 1},
                                                    {2, 1, 2000, 1},
                                                    {3, 1, 8300, 1},
                                                    {0, 2, 4700, 1},
                                                    {0, 3, 3400, 1},
                                                    {2, 0, 10'000, 1},
                                                    {3, 0, 1900, 1}}) {
      const double rate = megabits * (from == 1 || to == 1 ? share_of_rate : 1);
      job.add(from, to, 73.0 * units / rate, rate);
    }
    return job.findings();
  };
  EXPECT_THAT(with_node1_at(1), IsEmpty());
  EXPECT_THAT(with_node1_at(0.25), ElementsAre(HasSubstr("The link of node1")));
}

// Links idle while all wait for rank 2, and their short bursts then differ widely.
TEST(Summary, DoesNotNameALinkThatCostsMuchLessThanALateRank) {
  const auto with_link_busy_for = [](double busy) {
    DescribedFlows job{{0, 1, 2, 3}};
    job.summary.in_calls = 200'000;
    job.summary.groups[1] = {"dp", 4, 4, "", 4, 400, 0, 800'000, 800'000, {{2, 80'000, 80'000, 100}}};
    job.add(0, 1, busy, 1000);
    for (const int from : {1, 2, 3}) job.add(from, (from + 1) % 4, 0.01, 10'000);
    return job.findings();
  };
  EXPECT_THAT(with_link_busy_for(0.08), ElementsAre(HasSubstr("rank 2")));
  EXPECT_THAT(with_link_busy_for(0.15), ElementsAre(HasSubstr("rank 2"), HasSubstr("between node0 and node1")));
}

// Of one group that has made so many calls in 6 s. Each rank has spent the given fraction of that time in them.
std::vector<std::string> findings_in_group(uint32_t calls, const std::vector<double>& in_calls) {
  const auto size = static_cast<uint32_t>(in_calls.size());
  JobStatus status{.size = static_cast<int>(size)};
  for (int rank = 0; rank < status.size; ++rank) {
    const auto share = static_cast<uint32_t>(in_calls[rank] * Share::whole);
    Summary own{.window_ms = 6000, .answered = 1};
    own.groups[1] = {"dp", size, 1, "", 1, calls, 0, share, share, {{rank, share, share, calls}}};
    status.summary.merge(own);
    status.host_names[rank] = "node" + std::to_string(rank / 8);
  }
  return status::findings_of(status);
}

// All work for 0.5 s between calls, but the window ends before the others have left their last call.
TEST(Summary, DoesNotTakeTheEdgeOfTheWindowForLateness) {
  EXPECT_THAT(findings_in_group(2, {0.83, 0.88, 0.88, 0.88}), IsEmpty());
  EXPECT_THAT(findings_in_group(100, {0.83, 0.88, 0.88, 0.88}), ElementsAre(HasSubstr("rank 0 (node0) came late")));
  EXPECT_THAT(findings_in_group(1, {0.001, 0.5, 0.5, 0.5}), ElementsAre(HasSubstr("rank 0 (node0) came late")));
}

// The first ranks work for 58 ms and the rest for 50, before a call of 2 ms.
TEST(Summary, NamesUpToHalfOfAGroupThatIsALittleSlower) {
  const auto findings_with = [](int late, size_t size) {
    std::vector<double> in_calls(size, 10. / 60);
    std::fill_n(in_calls.begin(), late, 2. / 60);
    return findings_in_group(100, in_calls);
  };
  EXPECT_THAT(findings_with(8, 16), ElementsAre("ranks 0-7 (node0) came late to calls on \"dp\" in the past 6 s. The "
                                                "others waited 8.0 ms a call, 13% of their time."));
  EXPECT_THAT(findings_with(24, 200), ElementsAre(HasSubstr("ranks 0-15, and maybe more, came late")));
  EXPECT_THAT(findings_with(15, 16), IsEmpty()) << "one rank has less to do";
}

TEST(Screen, FitsAnyTerminalAndPutsTheCauseFirst) {
  for (const int size : {16, 4000}) {
    const JobStatus status = DescribedJob{size, 11}.status();
    for (const auto& [columns, rows] : {std::pair<size_t, size_t>{79, 23}, {199, 59}, {30, 8}, {1, 1}, {40, 0}}) {
      const std::vector<std::string> lines = status::screen_of(status, columns, rows);
      EXPECT_LE(lines.size(), rows);
      for (const std::string& line : lines) EXPECT_LE(line.size(), columns);
      if (rows < 23) continue;
      EXPECT_THAT(lines[1], testing::StartsWith("rank 11 (node1) came last to 100% of the calls"));
      const auto heading = std::ranges::find_if(lines, [](const std::string& l) { return l.starts_with("  RANK"); });
      ASSERT_LT(heading + 1, lines.end());
      EXPECT_THAT(heading[1], testing::StartsWith("    11  node1"));
    }
  }
}

TEST(Views, KeepNamesAsText) {
  const std::string name = "a\"b\\\n\x1b[2J\xff";
  JobStatus status = DescribedJob{16, 11}.status();
  for (auto& [id, group] : status.summary.groups) group.name = name;
  for (auto& [rank, host] : status.host_names) host = name;
  status.counters[0] = {{Metric::calls, 2, name, "barrier"}, {Metric::calls, 3, printable(name), "barrier"}};
  const std::string metrics = status::prometheus_text_of({&status, 1});
  EXPECT_THAT(split(metrics, '\n'),
              Contains(testing::EndsWith(R"(,group="a\"b\\\\n\\x1b[2J\\xff",call="barrier"} 5)")));
  for (const std::string& text : {metrics, status::text_of(status), join(status::screen_of(status, 200, 50))})
    EXPECT_EQ(text.find_first_of("\x1b\xff"), std::string::npos) << text;
}

}  // namespace
}  // namespace tutti::test
