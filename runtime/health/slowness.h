// Finds what a running job waits for, from its summary, and puts that into words. Pure.
#pragma once

#include <optional>

#include "health/job_status.h"

namespace tutti {

// Ranks whose own work takes longer than that of the others in a group.
struct LateRanks {
  std::vector<int> ranks;
  std::string group;
  std::optional<double> came_last;  // The fraction of the collectives. None is known of sends and receives.
  double waited = 0;                // The fraction of the others' time that it cost.
  double waited_seconds_a_call = 0;
  std::string sentence;
};
// The worst first. Each rank is named once.
std::vector<LateRanks> find_late_ranks(const JobStatus& status);

// A link that is busy for much of the calls' time, at about a third or less of the rate of the job's other links.
struct SlowLink {
  std::string host;
  std::string other_host;  // Empty where the link is slow to several others, so that the fault is this host's.
  std::string interface;
  double bytes_per_second = 0;
  double usual_bytes_per_second = 0;
  double busy = 0;  // A fraction of the time.
  std::string sentence;
};
std::vector<SlowLink> find_slow_links(const JobStatus& status);

// Where the network sets the pace although no link is slower than the rest.
std::optional<std::string> describe_busy_network(const Summary& summary);

// For a job too large for every rank's report: groups that wait for members which wait for nobody, and silent ranks.
std::vector<std::string> describe_hold_ups(const JobStatus& status);

// "48 ms", "950 Mbit/s" and "91%".
std::string format_seconds(double seconds);
std::string format_bit_rate(double bytes_per_second);
std::string format_percent(double fraction);
// "the past 10 s".
std::string describe_window(const Summary& summary, Duration at_most = Duration::max());

}  // namespace tutti
