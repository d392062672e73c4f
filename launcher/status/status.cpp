// `tutti status`: what every rank of a running job is doing, or was doing when it failed.
#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>

#include <charconv>
#include <cstdint>
#include <cstring>
#include <fstream>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "../command_line.h"
#include "health/diagnosis.h"
#include "health/history_file.h"
#include "health/report.h"
#include "health/status_address.h"
#include "peers/sockets.h"
#include "support/json.h"
#include "support/mapping.h"
#include "support/text.h"

namespace tutti::status {
namespace {

constexpr int milliseconds_before_the_next_rank = 1000;
constexpr int milliseconds_for_the_last_rank = 8000;
constexpr size_t most_ranks_asked = 16;

Descriptor receive_file(int socket) {
  char byte = 0;
  Descriptor file;
  receive_with(socket, {&byte, 1}, &file);
  return file;
}

JobReport read_report(const Descriptor& file) {
  struct stat status {};
  if (fstat(file.get(), &status) != 0) fail_system("read the job's answer");
  const Mapping mapping = Mapping::shared(file, 0, static_cast<size_t>(status.st_size), Mapping::Access::read);
  Reader reader({reinterpret_cast<const char*>(mapping.data()), mapping.bytes()});
  return get_job_report(reader);
}

// The sockets of this user's ranks on this host, by job.
std::map<uint64_t, std::vector<std::string>> find_jobs() {
  const std::string marker = fmt::format(" @{}{}-", status_socket_prefix, geteuid());
  std::map<uint64_t, std::vector<std::string>> jobs;
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const size_t at = line.find(marker);
    // The flag of a listener; its accepted connections are listed under the same name.
    if (at == std::string::npos || line.find(" 00010000 ") == std::string::npos) continue;
    uint64_t job_id = 0;
    std::from_chars(line.data() + at + marker.size(), line.data() + line.size(), job_id, 16);
    jobs[job_id].push_back(line.substr(at + 2));
  }
  return jobs;
}

// Tries the ranks in turn, since one may be stopped.
JobReport ask_job(uint64_t job_id, const std::vector<std::string>& sockets) {
  std::vector<Descriptor> connections;
  std::vector<pollfd> events;
  const size_t count = std::min(sockets.size(), most_ranks_asked);
  for (size_t i = 0; i < count; ++i) {
    // Anyone can take a name, so the listener's user is checked too.
    if (Descriptor socket = dial_name(sockets[i]); socket && peer_of(socket).uid == geteuid()) {
      events.push_back({socket.get(), POLLIN, 0});
      connections.push_back(std::move(socket));
    }
    if (events.empty()) continue;
    poll(events.data(), events.size(),
         i + 1 == count ? milliseconds_for_the_last_rank : milliseconds_before_the_next_rank);
    for (const pollfd& event : events) {
      if (const Descriptor file = event.revents != 0 ? receive_file(event.fd) : Descriptor()) return read_report(file);
    }
    std::erase_if(events, [](const pollfd& event) { return event.revents != 0; });
  }
  fail(TUTTI_ERROR_TIMEOUT, "no rank of job {:016x} on this host answers. They are stopped, or have just ended.",
       job_id);
}

using Json = nlohmann::ordered_json;

constexpr int format_version = 1;
constexpr size_t most_host_bytes = 256;

constexpr const char* status_introduction = R"(Usage: tutti status [FOLDER] [OPTION...]

Asks your running jobs that have a rank on this host what every rank is doing, and whom the others wait for.
With a FOLDER, explains a failed job from the files that it wrote to TUTTI_HISTORY_DIR.
)";
constexpr const char* status_examples = R"(Examples:
  tutti status
  tutti status --json history/
)";

constexpr launcher::Option status_options[] = {
    {"job", "ID", "Only the job whose id starts with this"},
    {"json", nullptr, "Print one JSON document"},
};

// Failures first, then what holds up the job.
std::vector<std::string> findings_of(const JobReport& job, bool is_live) {
  std::vector<std::string> findings;
  std::set<uint64_t> failed_groups;
  for (const RankReport& rank : job.ranks) {
    for (const GroupReport& group : rank.groups) {
      if (!group.failure.empty() && failed_groups.insert(group.id).second)
        findings.push_back("Failed: " + group.failure);
    }
  }
  if (const std::optional<Deadlock> deadlock = find_deadlock(job)) findings.push_back(deadlock->sentence);
  for (const Culprit& culprit : find_culprits(job)) {
    findings.push_back(is_live ? describe_culprit(job, culprit)
                               : fmt::format("World {} had waited {:.1f} s for rank {}.",
                                             format_ranks(culprit.waiting_ranks),
                                             static_cast<double>(culprit.longest->waited_ms) / 1000, culprit.rank));
  }
  return findings;
}

std::string activity_of(const RankReport& rank, bool is_live) {
  if (rank.presence == Presence::gone) return "has exited";
  if (rank.presence == Presence::silent) return is_live ? "does not answer" : "left no history";
  std::vector<std::string> waits;
  size_t bytes = 0;
  for (const Stall& stall : rank.stalls) {
    // The line is cut there, and each wait costs a search of the rank's groups.
    if (bytes > max_sentence_bytes) break;
    std::set<int> peers;
    for (const Awaited& awaited : stall.awaited) peers.insert(awaited.world_rank);
    waits.push_back(fmt::format("waits {:.1f} s in {} for {}", static_cast<double>(stall.waited_ms) / 1000,
                                describe_stall(rank, stall),
                                peers.empty() ? "any rank" : format_ranks(std::vector(peers.begin(), peers.end()))));
    bytes += waits.back().size();
  }
  if (!waits.empty()) return join(waits, "; ");
  const std::optional<std::string> last = describe_last_call(rank);
  return last ? "last call: " + *last : "has made no call";
}

void print_text(const JobReport& job, bool is_live) {
  size_t host_width = 4;
  for (const RankReport& rank : job.ranks)
    host_width = std::max(host_width, printable(rank.host, most_host_bytes).size());
  fmt::print("Job {:016x}, with {} rank(s)\n\nRANK  {:<{}}  {:>7}  STATE\n", job.job_id, job.ranks.size(), "HOST",
             host_width, "PID");
  for (const RankReport& rank : job.ranks) {
    fmt::print("{:>4}  {:<{}}  {:>7}  {}\n", rank.rank, printable(rank.host, most_host_bytes), host_width,
               rank.pid == 0 ? "" : std::to_string(rank.pid),
               printable(activity_of(rank, is_live), max_sentence_bytes));
  }
  std::vector<std::string> findings = findings_of(job, is_live);
  for (std::string& finding : findings) finding = printable(finding, 2 * max_sentence_bytes);
  fmt::print("\n{}\n", findings.empty() ? "No rank is held up by another." : join(findings, "\n"));
}

// Prints the object with one more member, a list whose items are printed one by one, so that a large job needs little
// memory.
template <typename Item, typename Print>
void print_with_list(Json object, const char* key, const std::vector<Item>& items, Print print_item) {
  object[key] = Json::array();
  const std::string text = json_text(object);
  const size_t inside_list = text.rfind(']');
  fmt::print("{}", text.substr(0, inside_list));
  for (const Item& item : items) {
    fmt::print("{}\n", &item == items.data() ? "" : ",");
    print_item(item);
  }
  fmt::print("{}", text.substr(inside_list));
}

void print_json(const JobReport& job, bool is_live) {
  Json head{
      {"job", fmt::format("{:016x}", job.job_id)}, {"findings", findings_of(job, is_live)}, {"awaited", Json::array()}};
  for (const Culprit& culprit : find_culprits(job)) {
    head["awaited"].push_back(
        {{"rank", culprit.rank}, {"waiting_ranks", culprit.waiting_ranks}, {"waited_ms", culprit.longest->waited_ms}});
  }
  print_with_list(std::move(head), "ranks", job.ranks,
                  [](const RankReport& rank) { fmt::print("{}", to_json_text(rank)); });
}

}  // namespace
}  // namespace tutti::status

tutti::launcher::ExitCode tutti::launcher::run_status(const Arguments& arguments) {
  using namespace status;
  const std::optional<CommandLine> line =
      parse_command_line(arguments, describe(status_options), {status_introduction, status_examples});
  if (!line) return exit_success;
  if (line->operands.size() > 1) throw UsageError("give at most one folder.");
  const std::string prefix = to_lower(line->text("job"));
  const auto is_wanted = [&](uint64_t job_id) { return fmt::format("{:016x}", job_id).starts_with(prefix); };

  const bool is_live = line->operands.empty();
  std::vector<JobReport> jobs = is_live ? std::vector<JobReport>() : read_history_folder(line->operands[0], prefix);
  bool all_answered = true;
  for (const auto& [job_id, sockets] : is_live ? find_jobs() : decltype(find_jobs())()) {
    try {
      if (is_wanted(job_id)) jobs.push_back(ask_job(job_id, sockets));
    } catch (const Error& error) {
      fmt::print(stderr, "tutti status: {}\n", error.what());
      all_answered = false;
    }
  }
  if (jobs.empty() && all_answered) {
    throw std::runtime_error(
        is_live ? "no such job of yours has a rank on this host. Run it where a rank runs, as the job's user."
                : "that folder holds no such history. A job writes one on failure, if TUTTI_HISTORY_DIR is set.");
  }

  if (line->has("json")) {
    print_with_list({{"format_version", format_version}}, "jobs", jobs,
                    [&](const JobReport& job) { print_json(job, is_live); });
    fmt::print("\n");
  } else {
    for (const JobReport& job : jobs) {
      if (&job != jobs.data()) fmt::print("\n");
      print_text(job, is_live);
    }
  }
  return all_answered ? exit_success : exit_failure;
}
