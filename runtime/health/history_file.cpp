#include "health/history_file.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "health/call_text.h"
#include "support/types.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr const char* file_prefix = "tutti-history-";
constexpr std::array<const char*, 3> presence_names{"answered", "silent", "gone"};
constexpr int most_ranks = 1 << 22;

// As text, since many readers of JSON round integers beyond 2^53.
std::string id_text(uint64_t id) { return fmt::format("{:016x}", id); }
uint64_t id_from(const Json& text) { return std::stoull(text.get<std::string>(), nullptr, 16); }

template <typename Name>
uint8_t number_named(const Json& name, int count, Name name_of_number) {
  for (int number = 0; number < count; ++number) {
    if (name == name_of_number(number)) return static_cast<uint8_t>(number);
  }
  throw std::invalid_argument(name.dump() + " is not a known name");
}

int rank_from(const Json& number, int size) {
  const auto rank = number.get<int64_t>();
  if (rank < 0 || rank >= size) throw std::invalid_argument(fmt::format("there is no rank {} among {}", rank, size));
  return static_cast<int>(rank);
}

Json json_of(const Signature& call) {
  return {{"call", name_of(call.kind)},   {"sequence", call.sequence}, {"count", call.count},
          {"type", type_name(call.type)}, {"op", op_name(call.op)},    {"root", call.detail},
          {"gpu", call.on_device != 0}};
}

Signature signature_from(const Json& json) {
  const auto kind_name = [](int kind) { return name_of(static_cast<CallKind>(kind)); };
  return {json.at("sequence"),
          json.at("count"),
          json.at("root"),
          static_cast<CallKind>(number_named(json.at("call"), static_cast<int>(CallKind::count), kind_name)),
          number_named(json.at("type"), TUTTI_TYPE_COUNT, type_name),
          number_named(json.at("op"), premul_sum + 1, op_name),
          json.at("gpu").get<bool>()};
}

Json json_of(const std::vector<CallRecord>& calls) {
  Json list = Json::array();
  for (const CallRecord& call : calls) {
    Json entry = json_of(call.signature);
    entry["age_ms"] = call.milliseconds;
    if (call.peer >= 0) entry.update({{"peer", call.peer}, {"send", call.is_send != 0}});
    list.push_back(std::move(entry));
  }
  return list;
}

std::vector<CallRecord> calls_from(const Json& list) {
  std::vector<CallRecord> calls;
  for (const Json& entry : list)
    calls.push_back({signature_from(entry), entry.value("peer", -1), entry.value("send", false), entry.at("age_ms")});
  return calls;
}

Json json_of(const GroupReport& group) {
  Json counts = Json::array();
  for (const TransferCounts& peer : group.transfer_counts)
    counts.push_back({{"world_rank", peer.world_rank}, {"sends", peer.sends}, {"receives", peer.receives}});
  return {{"id", id_text(group.id)},
          {"name", group.name},
          {"rank", group.rank},
          {"size", group.size},
          {"begun", group.begun},
          {"completed", group.completed},
          {"refused", group.refused},
          {"failure", group.failure},
          {"collectives", json_of(group.collectives)},
          {"transfers", json_of(group.transfers)},
          {"transfer_counts", counts}};
}

GroupReport group_from(const Json& json) {
  GroupReport group{id_from(json.at("id")),
                    json.at("name"),
                    json.at("rank"),
                    json.at("size"),
                    json.at("begun"),
                    json.at("completed"),
                    json.at("refused"),
                    json.at("failure"),
                    calls_from(json.at("collectives")),
                    calls_from(json.at("transfers"))};
  for (const Json& peer : json.at("transfer_counts"))
    group.transfer_counts.push_back({peer.at("world_rank"), peer.at("sends"), peer.at("receives")});
  return group;
}

Json json_of(const RankReport& report) {
  Json groups = Json::array();
  for (const GroupReport& group : report.groups) groups.push_back(json_of(group));
  Json waits = Json::array();
  for (const Stall& stall : report.stalls) {
    Json awaited = Json::array();
    for (const Awaited& one : stall.awaited)
      awaited.push_back({{"world_rank", one.world_rank}, {"send", one.is_send != 0}, {"turn", one.turn}});
    waits.push_back({{"group", id_text(stall.group_id)},
                     {"call", json_of(stall.call)},
                     {"waited_ms", stall.waited_ms},
                     {"for", awaited}});
  }
  return {{"rank", report.rank},
          {"presence", presence_names[static_cast<size_t>(report.presence)]},
          {"host", report.host},
          {"pid", report.pid},
          {"blocked", report.is_blocked},
          {"waits", waits},
          {"groups", groups}};
}

RankReport report_from(const Json& json, int world_size) {
  RankReport report{.rank = rank_from(json.at("rank"), world_size),
                    .host = json.at("host"),
                    .pid = json.at("pid"),
                    .is_blocked = json.at("blocked")};
  for (const Json& group : json.at("groups")) report.groups.push_back(group_from(group));
  for (const Json& wait : json.at("waits")) {
    Stall stall{0, id_from(wait.at("group")), signature_from(wait.at("call")), wait.at("waited_ms")};
    for (const Json& one : wait.at("for"))
      stall.awaited.push_back(
          {rank_from(one.at("world_rank"), world_size), one.at("send").get<bool>(), one.at("turn")});
    report.stalls.push_back(std::move(stall));
  }
  return report;
}

// A group's name is any bytes, and JSON is UTF-8.
std::string text_of(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void add_file(const fs::path& path, std::vector<JobReport>& jobs) {
  std::ifstream file(path);
  if (!file) throw std::invalid_argument(describe_errno(errno));
  const Json json = Json::parse(file);
  if (const int version = json.at("format_version"); version < 1 || version > history_format_version) {
    throw std::invalid_argument(
        fmt::format("its format version is {}, and this Tutti reads 1 to {}", version, history_format_version));
  }
  const uint64_t job_id = id_from(json.at("job"));
  const int size = json.at("world_size");
  if (size < 1 || size > most_ranks) throw std::invalid_argument(fmt::format("its world_size is {}", size));
  auto job = std::find_if(jobs.begin(), jobs.end(), [&](const JobReport& known) { return known.job_id == job_id; });
  if (job == jobs.end()) {
    job = jobs.insert(job, {job_id});
    for (int rank = 0; rank < size; ++rank) job->ranks.push_back({.rank = rank, .presence = Presence::silent});
  }
  RankReport report = report_from(json.at("report"), static_cast<int>(job->ranks.size()));
  job->ranks[static_cast<size_t>(report.rank)] = std::move(report);
}

}  // namespace

void prepare_history_folder(const std::string& folder) {
  std::error_code problem;
  fs::create_directories(folder, problem);
  if (!problem && access(folder.c_str(), W_OK) != 0) problem.assign(errno, std::generic_category());
  if (problem)
    fail(TUTTI_ERROR_SETTING, "Cannot write to {}, which TUTTI_HISTORY_DIR names: {}.", folder, problem.message());
}

void write_history_file(const std::string& folder, uint64_t job_id, int world_size, const RankReport& report) {
  const std::string path = fmt::format("{}/{}{}-{}.json", folder, file_prefix, id_text(job_id), report.rank);
  std::ofstream file(path + ".part");
  file << text_of({{"format_version", history_format_version},
                   {"job", id_text(job_id)},
                   {"world_size", world_size},
                   {"report", json_of(report)}},
                  1)
       << '\n';
  file.close();
  if (!file || rename((path + ".part").c_str(), path.c_str()) != 0) fail_system("write " + path);
}

std::vector<JobReport> read_history_folder(const std::string& folder) {
  std::error_code problem;
  std::multimap<fs::file_time_type, fs::path, std::greater<>> files;
  for (const auto& entry : fs::directory_iterator(folder, problem)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(file_prefix) && name.ends_with(".json"))
      files.emplace(entry.last_write_time(problem), entry.path());
  }
  if (problem) fail(TUTTI_ERROR_NOT_FOUND, "Cannot read {}: {}.", folder, problem.message());
  std::vector<JobReport> jobs;
  for (const auto& [time, path] : files) {
    try {
      add_file(path, jobs);
    } catch (const std::exception& error) {
      fail(TUTTI_ERROR_ARGUMENT, "Cannot read {}: {}. Move it away to see the other ranks.", path.string(),
           error.what());
    }
  }
  return jobs;
}

std::string to_json_text(const RankReport& report) { return text_of(json_of(report), -1); }

}  // namespace tutti
