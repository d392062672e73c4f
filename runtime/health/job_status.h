// What a census asks for and what it brings. Plain data.
#pragma once

#include "health/counters.h"
#include "health/report.h"
#include "health/summary.h"

namespace tutti {

struct CensusRequest {
  static constexpr int no_host = -1, all_hosts = -2;

  // Reports and counters grow with the job. A summary does not.
  std::optional<ReportRequest> reports;
  int counters_of_host = no_host;
  int64_t summary_window_ms = 0;  // 0 for no summary.

  static auto fields(auto& self) { return std::tie(self.reports, self.counters_of_host, self.summary_window_ms); }
};

struct JobStatus {
  JobReport job;  // Without ranks, unless reports were asked for.
  int size = 0;
  Summary summary;
  std::map<int, std::vector<Counter>> counters;  // By rank.
  std::map<int, std::string> host_names;         // Of the ranks that the last two tell of.

  std::string host_of(int rank) const;
  // "rank 2 (node1)", or "ranks 4-7 (node1)" where they share a host.
  std::string describe(std::span<const int> ranks) const;
};

void put_job_status(Writer& writer, const JobStatus& status);
JobStatus get_job_status(Reader& reader);

}  // namespace tutti
