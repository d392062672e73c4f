// Reads this rank's counters. Once a second the control thread notes where they stand, so that the past 10 s can be
// told from the time before. Any thread may call.
#pragma once

#include <deque>
#include <mutex>

#include "health/counters.h"
#include "health/health.h"
#include "health/summary.h"

namespace tutti {

class Meter {
 public:
  // `slowness` is that of Pace.
  Meter(const Roster& roster, Control& control, Health& health, Mesh& mesh, int slowness);

  // Those that are not 0, since init. With a group, the calls are only that one's, on the host and on GPUs.
  std::vector<Counter> counters(std::optional<uint64_t> group_id = {});

  // How far back this rank can look, at most 10 s. Ranks that are given the same look at the same stretch of time.
  Duration longest_window();
  // `report` is this rank's.
  Summary summarize(const RankReport& report, Duration window);

 private:
  struct Reading {
    Instant time;
    CallCounters::Total calls;
    std::vector<std::pair<uint64_t, CallCounters::Total>> groups;  // By id, and only those that have made a call.
    std::vector<net::Traffic> traffic;                             // By peer.
  };

  Reading read();
  Reading earlier_by(Duration window);
  Instant keep_reading();
  // Both lists have the same flows, in the same order.
  void add_flows(Summary& summary, std::span<const net::Traffic> in_window, std::span<const net::Traffic> lately,
                 Duration late_time) const;

  const Roster& roster_;
  Health& health_;
  Mesh& mesh_;
  const Duration interval_;
  Instant next_reading_{};  // The control thread's own.

  std::mutex mutex_;
  std::deque<Reading> readings_;  // Oldest first, and never empty.
};

}  // namespace tutti
