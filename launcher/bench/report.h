// The ways to write a run out. Only rank 0 has reports.
#pragma once

#include <chrono>
#include <cstdio>
#include <memory>

#include "options.h"
#include "results.h"

namespace tutti::bench {

class Report {
 public:
  virtual ~Report() = default;
  // Called as each row is measured, so that a long run shows progress.
  virtual void add(const Row& row) = 0;
  virtual void finish(const Results& results) = 0;
};

std::unique_ptr<Report> make_table_report(const Options& options, const Job& job);
std::unique_ptr<Report> make_json_report(const Options& options, const Job& job);
// Throws at once where the file cannot be written. The options must outlive it.
std::unique_ptr<Report> make_html_report(const Options& options, const Job& job);
// At most one line in each interval.
std::unique_ptr<Report> make_progress_report(size_t row_count, std::chrono::milliseconds interval, std::FILE* file);

}  // namespace tutti::bench
