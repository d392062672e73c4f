// Writes a run to standard output. Only rank 0 has a report.
#pragma once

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

}  // namespace tutti::bench
