// The census and the timers, in jobs whose ranks are threads.
#include <fmt/core.h>

#include <thread>

#include "api/admission.h"
#include "health/slowness.h"
#include "link/net/slice_header.h"
#include "link/net/traffic.h"
#include "runtime/job.h"
#include "status/jobs.h"
#include "status/views.h"

namespace tutti::test {
namespace {

Services& own_services(const Rank& self) { return pin_group(self.world)->communicator().services(); }

JobStatus status_of_own_job(const Rank& self, StatusWish wish) {
  status::Answers answers = status::ask_jobs(fmt::format("{:016x}", own_services(self).roster.job_id()), wish);
  EXPECT_THAT(answers.problems, testing::IsEmpty());
  return answers.jobs.at(0);
}

void sum_one(const Rank& self) {
  int value = 1;
  EXPECT_OK(tutti_all_reduce(&value, &value, 1, TUTTI_INT32, TUTTI_SUM, self.world, nullptr));
}

// A rank that is busy may be passed over, and is then counted as silent.
JobStatus status_with(uint32_t answers, const Rank& self, StatusWish wish) {
  JobStatus status;
  for (int tries = 0; tries < 30 && status.summary.answered != answers; ++tries) {
    status = status_of_own_job(self, wish);
    uint32_t counted = 0;
    for (const auto& [state, ranks] : status.summary.states) counted += ranks.count;
    EXPECT_EQ(counted, self.size);
  }
  EXPECT_EQ(status.summary.answered, answers);
  return status;
}

TEST(Census, CountsEveryRankOnceAndGoesAroundOneThatHasLeft) {
  run({.size = 11, .hosts = {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2}}, [](const Rank& self) {
    for (int call = 0; call < 7; ++call) sum_one(self);
    if (self.rank == 4) {
      EXPECT_OK(tutti_finalize());
    }
    self.meet();
    if (self.rank == 0) {
      const JobStatus status = status_with(10, self, StatusWish::counters);
      EXPECT_EQ(status.summary.states.at("running").describe(), "ranks 0-3,5-10");
      EXPECT_THAT(status.job.ranks, testing::IsEmpty());
      EXPECT_EQ(status.counters.size(), 10);
      for (const auto& [rank, counters] : status.counters) {
        EXPECT_EQ(counters.at(0).metric, Metric::calls);
        EXPECT_EQ(counters.at(0).amount, 7);
      }
    }
    self.meet();
  });
}

TEST(Census, BringsReportsThatFillSeveralMessages) {
  run({.size = 4}, [](const Rank& self) {
    // A report of a group has its name and its failure.
    constexpr int groups = 700;
    for (int i = 0; i < groups; ++i) {
      tutti_group_t alone = nullptr;
      ASSERT_OK(tutti_group_create(fmt::format("{} {}", self.rank, i).c_str(), &self.rank, 1, &alone));
      EXPECT_OK(tutti_group_leave(alone, std::string(1000, 'x').c_str()));
    }
    self.meet();
    if (self.rank == 0) {
      const JobStatus status = status_with(4, self, StatusWish::all_reports);
      for (const RankReport& report : status.job.ranks) EXPECT_EQ(report.groups.size(), groups + 1);
      EXPECT_LE(status.summary.groups.size(), Summary::most_whole_groups);
    }
    self.meet();
  });
}

TEST(SlowCensus, OfALargeJobNamesAnAbsentRankWithoutAnyReport) {
  run({.size = most_ranks_of_a_small_job + 6}, [](const Rank& self) {
    sum_one(self);
    self.meet();
    if (self.rank == 777) {
      const std::string finding = "World rank 777 ";
      JobStatus status;
      for (int tries = 0; tries < 60 && status::text_of(status).find(finding) == std::string::npos; ++tries) {
        std::this_thread::sleep_for(1s);
        status = status_of_own_job(self, StatusWish::overview);
      }
      EXPECT_THAT(status.job.ranks, testing::IsEmpty());
      EXPECT_THAT(status::text_of(status), testing::HasSubstr(finding));
    }
    sum_one(self);
  });
}

TEST(PeerTraffic, NeverGoesDownWithAPluginsEstimate) {
  net::PeerTraffic peer(1, false);
  const auto resent_after = [&](uint32_t connection, uint64_t estimate) {
    peer.update(connection, {.rail_count = 1, .rails = {{{"eth0", 0, 0, estimate}}}}, "");
    return peer.totals().at(0).resent_bytes;
  };
  EXPECT_EQ(resent_after(1, 9000), 9000);
  EXPECT_EQ(resent_after(1, 1500), 9000);
  EXPECT_EQ(resent_after(2, 1500), 10'500);
}

// The sender's clock is ahead by any amount, and a free way takes 50 us.
TEST(QueueWatch, CountsOnlyTimeInWhichAMessageWasDueAndTheReceiverWaited) {
  for (const Duration ahead : {Duration(0), Duration(16'777ms), Duration(-1234s)}) {
    net::QueueWatch watch;
    const Instant start = Instant(5000s);
    const auto queued_ms = [&](Duration sent, Duration waits_from, Duration arrives, bool sleeps = true) {
      watch.note_dry(start + waits_from);
      if (sleeps) watch.note_sleep();
      return 1000 *
             to_seconds(watch.time_queued(net::QueueWatch::send_time_at(start + sent + ahead), start + arrives + 50us));
    };
    EXPECT_EQ(queued_ms(1ms, 0ms, 1ms), 0);
    EXPECT_NEAR(queued_ms(3ms, 2ms, 7ms), 4, 0.1);
    EXPECT_NEAR(queued_ms(3ms, 9ms, 11ms), 2, 0.1) << "the receiver came late";
    EXPECT_NEAR(queued_ms(20ms, 12ms, 20ms), 0, 0.1) << "the sender came late";
    EXPECT_EQ(queued_ms(22ms, 21ms, 40ms, false), 0) << "the receiver looked once, and left";
    EXPECT_EQ(queued_ms(42ms, 41ms, 130ms), 0) << "the receiver lost its core";
    // This delay wraps, and so looks like a way that is 477 ms shorter.
    EXPECT_EQ(queued_ms(200ms, 16'500ms, 16'500ms), 0);
    queued_ms(22'010ms, 22'000ms, 22'010ms);
    EXPECT_NEAR(queued_ms(22'030ms, 22'020ms, 22'033ms), 3, 0.1) << "a stall is forgotten after some seconds";
  }
}

TEST(SliceHeader, GivesBackAnyCountWithOrWithoutItsSendTime) {
  for (const uint64_t count : {0UL, 1UL, (1UL << 39) - 1, 1UL << 39, (1UL << 63) - 1}) {
    net::SliceHeader header{.signature = {.count = count}};
    header.put_send_time(0xffffff);
    EXPECT_EQ(header.take_send_time(), count >> 39 == 0 ? std::optional(0xffffffU) : std::nullopt);
    EXPECT_EQ(header.signature.count, count);
  }
}

// What a thread loses to others lands in calls or between them alike, so only the bounds are sure.
TEST(CallTimer, EstimatesShortCallsFromAFewAndTimesWaitsExactly) {
  const auto spin = [](Duration time) {
    const Instant start = Clock::now();
    while (Clock::now() - start < time) continue;
  };
  Tally tally;
  CallTimer timer;
  uint64_t number = 0, timed = 0;
  constexpr uint64_t calls = 20'000;
  while (number < calls) {
    timer.begin(tally, ++number, 8);
    spin(2us);
    if (timer.is_running()) ++timed, timer.end(nullptr);
  }
  EXPECT_LT(timed, calls / 4);
  const Duration of_short_calls = tally.time(Clock::now());
  EXPECT_GT(of_short_calls, calls * 2us * 0.9);

  const Instant start = Clock::now();
  timer.begin(tally, ++number, 8);
  timer.note_waiting(tally);
  spin(30ms);
  EXPECT_GE(tally.time(Clock::now()) - of_short_calls, 30ms) << "while it lasts";
  timer.end(nullptr);
  EXPECT_LE(tally.time(Clock::now()) - of_short_calls, Clock::now() - start + 32 * 200us);
}

}  // namespace
}  // namespace tutti::test
