// The jobs as one JSON document. docs/reference/status.md describes the fields.
#include "support/json.h"

#include <fmt/format.h>

#include "health/diagnosis.h"
#include "health/history_file.h"
#include "health/slowness.h"
#include "views.h"

namespace tutti::status {
namespace {

using Json = nlohmann::ordered_json;

constexpr int format_version = 1;

// Prints the object with one more member, a list whose items are printed one by one.
template <typename Items, typename Print>
void print_with_list(Json object, const char* key, const Items& items, Print print_item) {
  object[key] = Json::array();
  const std::string text = json_text(object);
  const size_t inside_list = text.rfind(']');
  fmt::print("{}", text.substr(0, inside_list));
  for (const auto& item : items) {
    fmt::print("{}\n", &item == items.data() ? "" : ",");
    print_item(item);
  }
  fmt::print("{}", text.substr(inside_list));
}

void print_job(const JobStatus& status) {
  Json head{{"job", fmt::format("{:016x}", status.job.job_id)},
            {"findings", findings_of(status)},
            {"awaited", Json::array()},
            {"late", Json::array()},
            {"slow_links", Json::array()}};
  for (const Culprit& culprit : find_culprits(status.job)) {
    head["awaited"].push_back(
        {{"rank", culprit.rank}, {"waiting_ranks", culprit.waiting_ranks}, {"waited_ms", culprit.longest->waited_ms}});
  }
  for (const LateRanks& late : find_late_ranks(status)) {
    head["late"].push_back({{"ranks", late.ranks},
                            {"group", late.group},
                            {"came_last", late.came_last ? Json(*late.came_last) : Json()},
                            {"waited", late.waited},
                            {"waited_ms_a_call", 1000 * late.waited_seconds_a_call}});
  }
  for (const SlowLink& link : find_slow_links(status)) {
    head["slow_links"].push_back({{"host", link.host},
                                  {"other_host", link.other_host.empty() ? Json() : Json(link.other_host)},
                                  {"interface", link.interface},
                                  {"busy", link.busy},
                                  {"bytes_per_second", link.bytes_per_second},
                                  {"usual_bytes_per_second", link.usual_bytes_per_second}});
  }
  print_with_list(std::move(head), "ranks", status.job.ranks,
                  [](const RankReport& rank) { fmt::print("{}", to_json_text(rank)); });
}

}  // namespace

void print_json(std::span<const JobStatus> jobs) {
  print_with_list({{"format_version", format_version}}, "jobs", jobs, print_job);
  fmt::print("\n");
}

}  // namespace tutti::status
