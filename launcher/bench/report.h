// The ways to write a run out, for rank 0.
#pragma once

#include <chrono>
#include <cstdio>

#include "options.h"
#include "results.h"

namespace tutti::bench {

// Rows are printed as they are measured. `previous` is null for the first.
void print_table_start(const Options& options, const Job& job);
void print_table_row(const Options& options, const Row& row, const Row* previous);
void print_table_end(const Options& options, const Results& results);

void print_json(const Options& options, const Job& job, const Results& results);
std::string html_page(const Options& options, const Job& job, const Results& results);

// Tells how far a long run has come, in at most one line in each interval.
struct ProgressReport {
  void add(const Row& row);

  size_t row_count;
  std::chrono::milliseconds interval;
  std::FILE* file;
  size_t measured = 0;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now(), last_line = start;
};

}  // namespace tutti::bench
