#include "health/history_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "health/call_text.h"
#include "support/input_file.h"
#include "support/json.h"
#include "support/output_file.h"
#include "support/text.h"
#include "support/types.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr const char* file_prefix = "tutti-history-";
constexpr std::array<const char*, 3> presence_names{"answered", "silent", "gone"};
constexpr int most_ranks = 1 << 22;  // Of all jobs that are read together.
constexpr size_t most_history_bytes = 64 << 20;

// As text, since many readers of JSON round integers beyond 2^53.
std::string id_text(uint64_t id) { return fmt::format("{:016x}", id); }
uint64_t id_from(const Json& text) { return std::stoull(text.get<std::string>(), nullptr, 16); }

template <typename Name>
uint8_t number_named(const Json& name, int count, Name name_of_number) {
  for (int number = 0; number < count; ++number) {
    if (name == name_of_number(number)) return static_cast<uint8_t>(number);
  }
  throw std::invalid_argument(printable(name.dump(), 40) + " is not a known name");
}

int rank_from(const Json& number, int size) {
  const auto rank = number.get<int64_t>();
  if (rank < 0 || rank >= size) throw std::invalid_argument(fmt::format("there is no rank {} among {}", rank, size));
  return static_cast<int>(rank);
}

Signature signature_from(const Json& json) {
  const auto kind_name = [](int kind) { return name_of(static_cast<CallKind>(kind)); };
  return {json.at("sequence"),
          json.at("count"),
          static_cast<uint32_t>(json.value("tag", json.at("root").get<int64_t>())),
          static_cast<CallKind>(number_named(json.at("call"), static_cast<int>(CallKind::count), kind_name)),
          number_named(json.at("type"), TUTTI_TYPE_COUNT, type_name),
          number_named(json.at("op"), static_cast<int>(op_names.size()), op_name),
          json.at("gpu").get<bool>()};
}

std::vector<CallRecord> calls_from(const Json& list) {
  std::vector<CallRecord> calls;
  for (const Json& entry : list)
    calls.push_back({signature_from(entry), entry.value("peer", -1), entry.value("send", false), entry.at("age_ms")});
  return calls;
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
  // Counts that do not say so are of the kind that the rank made last.
  const bool was_on_gpu = !group.transfers.empty() && group.transfers.back().signature.on_device != 0;
  for (const Json& peer : json.at("transfer_counts")) {
    group.transfer_counts.push_back(
        {peer.at("world_rank"), peer.at("sends"), peer.at("receives"), peer.value("gpu", was_on_gpu)});
  }
  return group;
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

struct HistoryFile {
  uint64_t job_id;
  int world_size;
  RankReport report;
};

HistoryFile history_from(const Json& json) {
  if (const int64_t version = json.at("format_version"); version < 1 || version > history_format_version) {
    throw std::invalid_argument(
        fmt::format("its format version is {}, and this Tutti reads 1 to {}", version, history_format_version));
  }
  const int64_t size = json.at("world_size");
  if (size < 1 || size > most_ranks) throw std::invalid_argument(fmt::format("its world_size is {}", size));
  return {id_from(json.at("job")), static_cast<int>(size), report_from(json.at("report"), static_cast<int>(size))};
}

HistoryFile read_history_file(const std::string& path) {
  constexpr const char* remedy = "Move it away to see the other ranks.";
  std::optional<std::string> text;
  try {
    if (!fs::is_regular_file(path)) throw std::invalid_argument("it is no regular file");
    text = read_input_file(path, "the history", most_history_bytes);
    return history_from(parse_json(*text, ""));
  } catch (const Error& error) {
    fail(TUTTI_ERROR_ARGUMENT, "{}{} {}", text ? "Cannot read " + path + ": " : "", error.what(), remedy);
  } catch (const std::exception& error) {
    fail(TUTTI_ERROR_ARGUMENT, "Cannot read {}: {}. {}", path, printable(error.what()), remedy);
  }
}

// The latest first. In a shared folder, those that other users keep to themselves are left out.
std::multimap<int64_t, std::string, std::greater<>> list_history_files(const std::string& folder) {
  std::error_code problem;
  std::multimap<int64_t, std::string, std::greater<>> files;
  for (const auto& entry : fs::directory_iterator(folder, problem)) {
    const std::string name = entry.path().filename();
    struct stat facts {};
    if (!name.starts_with(file_prefix) || !name.ends_with(".json") || lstat(entry.path().c_str(), &facts) != 0)
      continue;
    if (facts.st_uid == geteuid() || access(entry.path().c_str(), R_OK) == 0)
      files.emplace(facts.st_mtim.tv_sec * 1'000'000 + facts.st_mtim.tv_nsec / 1000, entry.path());
  }
  if (problem) fail(TUTTI_ERROR_NOT_FOUND, "Cannot read {}: {}.", folder, problem.message());
  return files;
}

Json& put_call(Json& place, const Signature& call) {
  const bool has_tag = call.kind == CallKind::transfer;
  make_object(place, {{"call", name_of(call.kind)},
                      {"sequence", call.sequence},
                      {"count", call.count},
                      {"type", type_name(call.plain_type())},
                      {"op", op_name(call.op)},
                      {"root", has_tag ? 0 : call.detail},
                      {"gpu", call.on_device != 0}});
  if (has_tag) place["tag"] = static_cast<int>(call.detail);
  return place;
}

void put_calls(Json& list, const std::vector<CallRecord>& calls) {
  list = Json::array();
  for (const CallRecord& call : calls) {
    Json& entry = put_call(list.emplace_back(), call.signature);
    entry["age_ms"] = call.milliseconds;
    if (call.peer == TUTTI_NO_RANK) continue;
    entry["peer"] = call.peer;
    entry["send"] = call.is_send != 0;
  }
}

void put_group(Json& place, const GroupReport& group) {
  make_object(place, {{"id", id_text(group.id)},
                      {"name", group.name},
                      {"rank", group.rank},
                      {"size", group.size},
                      {"begun", group.begun},
                      {"completed", group.completed},
                      {"refused", group.refused},
                      {"failure", group.failure},
                      {"transfer_counts", Json::array()}});
  put_calls(place["collectives"], group.collectives);
  put_calls(place["transfers"], group.transfers);
  for (const TransferCounts& peer : group.transfer_counts) {
    make_object(place["transfer_counts"].emplace_back(), {{"world_rank", peer.world_rank},
                                                          {"sends", peer.sends},
                                                          {"receives", peer.receives},
                                                          {"gpu", peer.on_device != 0}});
  }
}

void put_stall(Json& place, const Stall& stall) {
  make_object(place, {{"group", id_text(stall.group_id)}, {"waited_ms", stall.waited_ms}, {"for", Json::array()}});
  put_call(place["call"], stall.call);
  for (const Awaited& one : stall.awaited)
    make_object(place["for"].emplace_back(),
                {{"world_rank", one.world_rank}, {"send", one.is_send != 0}, {"turn", one.position}});
}

void put_rank(Json& place, const RankReport& report) {
  make_object(place, {{"rank", report.rank},
                      {"presence", presence_names[static_cast<size_t>(report.presence)]},
                      {"host", report.host},
                      {"pid", report.pid},
                      {"blocked", report.is_blocked},
                      {"waits", Json::array()},
                      {"groups", Json::array()}});
  for (const Stall& stall : report.stalls) put_stall(place["waits"].emplace_back(), stall);
  for (const GroupReport& group : report.groups) put_group(place["groups"].emplace_back(), group);
}

}  // namespace

void prepare_history_folder(const std::string& folder) {
  const int problem = make_folders(folder);
  if (access((folder + "/.").c_str(), W_OK) == 0) return;
  const std::string cause = describe_errno(errno == ENOENT && problem != 0 ? problem : errno);
  fail(TUTTI_ERROR_SETTING, "Cannot write to {}, which TUTTI_HISTORY_DIR names: {}.", folder, cause);
}

void write_history_file(const std::string& folder, uint64_t job_id, int world_size, const RankReport& report) {
  const std::string path = fmt::format("{}/{}{}-{}.json", folder, file_prefix, id_text(job_id), report.rank);
  JsonDocument file;
  make_object(file.root,
              {{"format_version", history_format_version}, {"job", id_text(job_id)}, {"world_size", world_size}});
  put_rank(file.root["report"], report);
  if (const std::error_code problem = replace_private_file(path, json_text(file.root) + '\n'))
    fail_system("write " + path, problem.value());
}

std::vector<JobReport> read_history_folder(const std::string& folder, std::string_view job_prefix) {
  std::vector<JobReport> jobs;
  std::map<uint64_t, size_t> place_of_job;
  int ranks = 0;
  for (const auto& [time, path] : list_history_files(folder)) {
    HistoryFile file = read_history_file(path);
    if (!id_text(file.job_id).starts_with(job_prefix)) continue;
    const auto [place, is_new] = place_of_job.emplace(file.job_id, jobs.size());
    if (is_new && (ranks += file.world_size) > most_ranks) {
      fail(TUTTI_ERROR_ARGUMENT, "The jobs in {} have more than the limit of {} ranks in all. Pick one with --job.",
           folder, most_ranks);
    }
    if (is_new) jobs.push_back({file.job_id});
    std::vector<RankReport>& reports = jobs[place->second].ranks;
    if (!is_new && std::ssize(reports) != file.world_size) {
      fail(TUTTI_ERROR_ARGUMENT,
           "Cannot read {}: its world_size is {}, but the job's other files have {}. Move it away.", path,
           file.world_size, reports.size());
    }
    reports.reserve(static_cast<size_t>(file.world_size));
    for (auto rank = static_cast<int>(reports.size()); rank < file.world_size; ++rank)
      reports.push_back({.rank = rank, .presence = Presence::silent});
    const auto rank = static_cast<size_t>(file.report.rank);
    reports[rank] = std::move(file.report);
  }
  return jobs;
}

std::string to_json_text(const RankReport& report) {
  JsonDocument document;
  put_rank(document.root, report);
  return json_text(document.root);
}

}  // namespace tutti
