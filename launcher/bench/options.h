// The command line of `tutti bench`, checked as far as it can be without knowing the job.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "../command.h"
#include "call.h"

namespace tutti::bench {

enum class Format { columns, brief, json };
enum class Rival { none, mpi, self, float32, plain };

struct Options {
  std::vector<Series> series;
  std::vector<size_t> sizes;      // Rising, and never empty.
  std::optional<int> iterations;  // Empty: chosen for each size.
  int warmup_iterations = 2;
  int rounds = 7;
  int checks = 1;
  double round_us = 10'000;
  std::optional<int> root;  // Empty: it moves on with every call.
  bool out_of_place = true;
  bool in_place = true;
  bool tutti_memory = false;
  Rival rival = Rival::none;
  bool rewrite = false;
  int open_receives = 0;
  bool on_stream = false;
  tutti_wire_t wire = 0;  // 0: none.
  bool floor = false;
  bool overlap = false;
  bool algorithms = false;
  Format format = Format::columns;
  std::string html_file;  // Empty: none.
};

struct TuneOptions {
  Options timing;
  double seconds = 0;
  std::string file;
};

// Both are empty where help was asked for, and has been printed.
std::optional<Options> parse_options(const launcher::Arguments& arguments);
std::optional<TuneOptions> parse_tune_options(const launcher::Arguments& arguments);

}  // namespace tutti::bench
