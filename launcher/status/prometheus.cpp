// The counters and the findings in Prometheus's text format.
#include <fmt/format.h>

#include "health/slowness.h"
#include "support/text.h"
#include "views.h"

namespace tutti::status {
namespace {

// A series may stand only once, and a metric's series together.
class Exposition {
 public:
  void add(const std::string& name, const char* type, const char* help, const std::string& labels, double value) {
    Family& family = families_.try_emplace(name, Family{type, help}).first->second;
    family.series[labels] += value;
  }

  std::string text() const {
    std::string text;
    for (const auto& [name, family] : families_) {
      text += fmt::format("# HELP tutti_{0} {1}\n# TYPE tutti_{0} {2}\n", name, family.help, family.type);
      for (const auto& [labels, value] : family.series) text += fmt::format("tutti_{}{{{}}} {}\n", name, labels, value);
    }
    return text;
  }

 private:
  struct Family {
    const char* type;
    const char* help;
    std::map<std::string, double> series;
  };

  std::map<std::string, Family> families_;
};

// Nothing for an empty value.
std::string label(const char* name, std::string_view value) {
  std::string quoted;
  for (const char letter : printable(value)) {
    if (letter == '"' || letter == '\\') quoted += '\\';
    quoted += letter;
  }
  return value.empty() ? "" : fmt::format(",{}=\"{}\"", name, quoted);
}

std::string labels_of_rank(const JobStatus& status, int rank) {
  return label("rank", std::to_string(rank)) + label("host", status.host_of(rank));
}

void add_counters(Exposition& out, const JobStatus& status, const std::string& job) {
  for (const auto& [rank, counters] : status.counters) {
    const std::string of_rank = job + labels_of_rank(status, rank);
    for (const Counter& counter : counters) {
      const MetricInfo& info = counter.info();
      out.add(std::string(info.name) + (info.only_grows ? "_total" : ""), info.only_grows ? "counter" : "gauge",
              info.help,
              of_rank + label("group", counter.group) + label("call", counter.call) +
                  label("peer", counter.peer < 0 ? "" : std::to_string(counter.peer)) +
                  label("interface", counter.interface),
              counter.value());
    }
  }
}

void add_findings(Exposition& out, const JobStatus& status, const std::string& job) {
  for (const auto& [state, ranks] : status.summary.states)
    out.add("ranks", "gauge", "Ranks in each state.", job + label("state", state), ranks.count);
  out.add("time_in_calls_ratio", "gauge", "The part of the past 10 s that the average rank spent in calls.", job,
          status.summary.mean_time_in_calls());
  for (const LateRanks& late : find_late_ranks(status)) {
    for (const int rank : late.ranks) {
      out.add("late_rank_wait_ratio", "gauge", "The part of the past 10 s that others waited for a late rank.",
              job + labels_of_rank(status, rank) + label("group", late.group), late.waited);
    }
  }
  for (const SlowLink& link : find_slow_links(status)) {
    out.add("slow_link_rate_ratio", "gauge", "The rate of a slow link over that of the others.",
            job + label("host", link.host) + label("other_host", link.other_host) + label("interface", link.interface),
            link.bytes_per_second / link.usual_bytes_per_second);
  }
}

}  // namespace

std::string prometheus_text_of(std::span<const JobStatus> jobs) {
  Exposition out;
  for (const JobStatus& status : jobs) {
    // Prometheus has a label `job` of its own.
    const std::string job = fmt::format("job_id=\"{:016x}\"", status.job.job_id);
    add_counters(out, status, job);
    add_findings(out, status, job);
  }
  return out.text();
}

}  // namespace tutti::status
