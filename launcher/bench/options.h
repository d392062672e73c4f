// The command line of `tutti bench`, checked as far as it can be without knowing the job.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "../command.h"
#include "call.h"

namespace tutti::bench {

enum class Format { kColumns, kBrief, kJson };

struct Options {
  std::vector<Series> series;
  size_t min_bytes = 0;
  size_t max_bytes = 0;
  size_t factor = 2;
  std::optional<int> iterations;  // Empty: chosen for each size.
  int warmup_iterations = 2;
  int rounds = 7;
  int checks = 1;
  std::optional<int> root;  // Empty: it moves on with every call.
  bool out_of_place = true;
  bool in_place = true;
  bool tutti_memory = false;
  bool compare_mpi = false;
  Format format = Format::kColumns;
  std::string html_file;  // Empty: none.
};

// Empty where help was asked for, and has been printed.
std::optional<Options> parse_options(const launcher::Arguments& arguments);

}  // namespace tutti::bench
