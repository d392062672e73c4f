// What `tutti report` finds, as plain data. Texts are whole sentences, except names, values and a working part's
// detail.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

namespace tutti::report {

// A warning is something absent, unusable for lack of hardware, or slow. A failure is something broken.
enum class Status : uint8_t { okay, warning, fail };

inline const char* name_of(Status status) {
  return status == Status::okay ? "OKAY" : status == Status::warning ? "WARNING" : "FAIL";
}

// A plugin, device back end, MPI module or binding.
struct Part {
  std::string kind;
  std::string name;
  bool is_installed = true;
  Status status = Status::okay;
  std::string detail;  // What it offers, or else the reason and the remedy.

  static auto fields(auto& self) { return std::tie(self.kind, self.name, self.is_installed, self.status, self.detail); }
};

struct Fact {
  std::string section;
  std::string name;
  std::string value;
  Status status = Status::okay;
  std::string advice;     // Unless it is okay.
  std::string addresses;  // Apart from the value, since hosts are meant to differ in them.

  static auto fields(auto& self) {
    return std::tie(self.section, self.name, self.value, self.status, self.advice, self.addresses);
  }
};

struct Host {
  std::string name;
  int rank = 0;  // The lowest on the host, which speaks for it.
  std::vector<Part> parts;
  std::vector<Fact> facts;

  static auto fields(auto& self) { return std::tie(self.name, self.rank, self.parts, self.facts); }
};

struct Difference {
  struct Side {
    std::string value;
    std::vector<std::string> hosts;
  };
  std::string subject;
  std::vector<Side> sides;  // The commonest first.
};

struct Pair {
  std::string first;
  std::string second;
  std::string problem;  // Empty where they reach each other.
  double latency_seconds = 0;
  double forward_bytes_per_second = 0;
  double backward_bytes_per_second = 0;
  bool has_high_latency = false;
  bool has_low_bandwidth = false;

  double bytes_per_second() const { return std::min(forward_bytes_per_second, backward_bytes_per_second); }
  Status status() const {
    return !problem.empty() ? Status::fail : has_high_latency || has_low_bandwidth ? Status::warning : Status::okay;
  }
};

struct Job {
  int size = 0;                       // 0 where init failed.
  std::vector<std::string> problems;  // Those that belong to no pair.
  std::vector<Difference> differences;
  std::vector<Pair> pairs;
};

struct Report {
  std::vector<Host> hosts;  // The one that prints comes first.
  std::optional<Job> job;

  // The worst of all.
  Status status() const {
    Status worst = job && !job->problems.empty() ? Status::fail : Status::okay;
    for (const Host& host : hosts) {
      for (const Part& part : host.parts) worst = std::max(worst, part.status);
      for (const Fact& fact : host.facts) worst = std::max(worst, fact.status);
    }
    if (!job) return worst;
    for (const Pair& pair : job->pairs) worst = std::max(worst, pair.status());
    return worst;
  }
};

}  // namespace tutti::report
