// The report as one JSON document. `tutti report --help` lists the fields.
#include "support/json.h"

#include "print.h"

namespace tutti::report {
namespace {

using Json = nlohmann::ordered_json;

constexpr int format_version = 1;

Json json_of(const Part& part) {
  return {{"kind", part.kind},
          {"name", part.name},
          {"installed", name_of(part.is_installed ? Status::okay : Status::warning)},
          {"compatible", part.is_installed ? Json(name_of(part.status)) : Json()},
          {"detail", part.detail}};
}

Json json_of(const Fact& fact) {
  Json json = {{"value", fact.value}, {"status", name_of(fact.status)}};
  if (!fact.advice.empty()) json["advice"] = fact.advice;
  if (!fact.addresses.empty()) json["addresses"] = fact.addresses;
  return json;
}

Json json_of(const Host& host) {
  Json json = {{"name", host.name}, {"rank", host.rank}};
  for (const Part& part : host.parts) json["parts"].push_back(json_of(part));
  for (const char* section : {"tutti", "versions", "network", "limits", "settings"}) json[section] = Json::object();
  for (const Fact& fact : host.facts) json[fact.section][fact.name] = json_of(fact);
  return json;
}

Json json_of(const Pair& pair) {
  Json json = {{"first", pair.first}, {"second", pair.second}, {"status", name_of(pair.status())}};
  if (!pair.problem.empty()) {
    json["problem"] = pair.problem;
    return json;
  }
  json["latency_seconds"] = pair.latency_seconds;
  json["forward_bytes_per_second"] = pair.forward_bytes_per_second;
  json["backward_bytes_per_second"] = pair.backward_bytes_per_second;
  json["high_latency"] = pair.has_high_latency;
  json["low_bandwidth"] = pair.has_low_bandwidth;
  return json;
}

Json json_of(const Job& job) {
  Json json = {{"ranks", job.size}, {"problems", job.problems}};
  json["differences"] = Json::object();
  json["pairs"] = Json::array();
  for (const Difference& difference : job.differences) {
    for (const Difference::Side& side : difference.sides)
      json["differences"][difference.subject][side.value] = side.hosts;
  }
  for (const Pair& pair : job.pairs) json["pairs"].push_back(json_of(pair));
  return json;
}

}  // namespace

std::string to_json(const Report& report) {
  Json json = {{"format_version", format_version}, {"status", name_of(report.status())}};
  for (const Host& host : report.hosts) json["hosts"].push_back(json_of(host));
  json["job"] = report.job ? json_of(*report.job) : Json();
  return json_text(json, 2) + '\n';
}

}  // namespace tutti::report
