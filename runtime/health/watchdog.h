// Examines the job when a call of this rank stalls. What is provably wrong fails its group within seconds. What may yet
// resolve is named in one warning for the whole job, and fails at the timeout.
// A call that has stalled for 100 ms is shown to it. It asks the awaited peers about that call five times a second. On
// a difference, or after 2 s and then every 4 s, it takes a census. A cycle counts once two have found the same waits.
// It runs on the control thread, and does nothing while no call is stalled.
#pragma once

#include <map>
#include <mutex>

#include "health/census.h"
#include "health/diagnosis.h"
#include "health/prober.h"
#include "health/status_service.h"

namespace tutti {

class Watchdog {
 public:
  // `slowness` is that of Pace.
  Watchdog(const Roster& roster, Control& control, Health& health, Meter& meter, const Settings& settings,
           const Log& log, int slowness);

  // Finds out which ranks are the odd ones in a collective, and then fails the group. `sentence` is the cause where
  // the others add nothing. Any thread may call; it does not wait.
  void report_mismatch(uint64_t group_id, uint64_t sequence, const std::string& sentence);

  Prober& prober() { return prober_; }

 private:
  struct Suspicion {
    uint64_t sequence;
    std::string sentence;
    Instant raised;
    Instant next_census;
    bool has_asked = false;
  };

  Instant do_chores(std::vector<pollfd>& events);
  Instant pursue_suspicions(Instant now);
  void settle(uint64_t group_id, const JobReport& job);
  bool is_census_due(const Stall& stall, Instant now) const;
  void examine(const JobReport& job);
  void fail_overdue(const JobReport& job, const std::string& findings);
  void warn_once(int printer, const std::string& key, const std::string& sentence);
  void print_warning(const std::string& key, const std::string& sentence);

  const Roster& roster_;
  Control& control_;
  Health& health_;
  const Log& log_;
  Duration timeout_;
  Duration holding_back_;
  bool is_single_threaded_;
  Census census_;
  Prober prober_;
  StatusService status_;

  // The control thread's own.
  Instant next_probe_{};
  Instant last_census_{};
  bool is_examining_ = false;
  std::vector<std::pair<int, uint64_t>> last_cycle_;  // Ranks and their stalls.
  std::map<std::string, Instant> warned_;

  std::mutex mutex_;
  std::map<uint64_t, Suspicion> suspicions_;
};

}  // namespace tutti
