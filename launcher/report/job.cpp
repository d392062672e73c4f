#include "job.h"

#include <memory>
#include <numeric>

#include "compare.h"
#include "links.h"
#include "rounds.h"
#include "support/text.h"
#include "support/wire.h"

namespace tutti::report {
namespace {

constexpr size_t buffer_bytes = 32 << 20;

// What one end of a pair has found.
struct End {
  Speed speed;
  std::string problem = "A host did not send its result. Run the report again.";

  static auto fields(auto& self) { return std::tie(self.speed, self.problem); }
};
using EndsByPartner = std::map<int, End>;

std::string pack(Host host, int rank) {
  host.rank = rank;
  return Writer().put(host).bytes();
}

// Containers may share a name, so those that do get their rank beside it.
std::vector<Host> unpack_hosts(const std::map<int, std::string>& surveys) {
  std::vector<Host> hosts;
  std::map<std::string, int> uses;
  for (const auto& [rank, survey] : surveys) {
    if (!survey.empty()) ++uses[hosts.emplace_back(Reader(survey).get<Host>()).name];
  }
  for (Host& host : hosts) {
    if (uses[host.name] > 1) host.name += fmt::format("/{}", host.rank);
  }
  return hosts;
}

std::string test_pairs(Links& links, const std::vector<int>& partners) {
  links.connect(partners);
  void* memory = nullptr;
  check(tutti_mem_alloc(&memory, buffer_bytes));
  const std::unique_ptr<void, decltype(&tutti_mem_free)> owner(memory, tutti_mem_free);
  EndsByPartner ends;
  for (const int partner : partners)
    ends[partner] = {links.to(partner).measure({static_cast<std::byte*>(memory), buffer_bytes}),
                     links.to(partner).problem()};
  return Writer().put(ends).bytes();
}

std::vector<Pair> unpack_pairs(const std::vector<Host>& hosts, const std::map<int, std::string>& results) {
  std::map<int, EndsByPartner> ends;
  for (const auto& [rank, bytes] : results) ends[rank] = Reader(bytes).get<EndsByPartner>();
  std::vector<Pair> pairs;
  for (auto first = hosts.begin(); first != hosts.end(); ++first) {
    for (auto second = first + 1; second != hosts.end(); ++second) {
      const End& near = ends[first->rank][second->rank];
      const End& far = ends[second->rank][first->rank];
      pairs.push_back({first->name, second->name, near.problem.empty() ? far.problem : near.problem,
                       1e-9 * static_cast<double>(std::min(near.speed.latency_ns, far.speed.latency_ns)),
                       static_cast<double>(near.speed.bytes_per_second),
                       static_cast<double>(far.speed.bytes_per_second)});
    }
  }
  return pairs;
}

// Empty where all have been heard from.
std::string describe_silence(const std::vector<int>& everyone, const std::map<int, std::string>& heard,
                             const Links& links) {
  std::vector<int> silent = everyone;
  std::erase_if(silent, [&](int rank) { return heard.contains(rank); });
  if (silent.empty()) return {};
  std::string sentence = fmt::format("No path leads to {}.", format_ranks(silent));
  for (const auto& [rank, problem] : links.problems()) {
    if (!heard.contains(rank)) return sentence + ' ' + problem;
  }
  return sentence;
}

}  // namespace

std::optional<Report> survey_job(const Options& options) {
  int rank = 0;
  int size = 0;
  int local_rank = 0;
  check(tutti_group_rank(tutti_world(), &rank));
  check(tutti_group_size(tutti_world(), &size));
  check(tutti_group_local_rank(tutti_world(), &local_rank));
  std::vector<int> everyone(size);
  std::iota(everyone.begin(), everyone.end(), 0);

  Links links(rank, options.limit);
  links.connect(neighbours(everyone, rank));
  const std::map<int, std::string> surveys =
      links.spread(everyone, local_rank == 0 ? pack(survey_host(options), rank) : "");
  const std::string silence = describe_silence(everyone, surveys, links);
  if (rank != 0 && rank == surveys.begin()->first) complain_alone(rank, silence);

  Report report{unpack_hosts(surveys), Job{.size = size}};
  if (local_rank == 0) {
    std::vector<int> speakers;
    for (const Host& host : report.hosts) speakers.push_back(host.rank);
    const std::map<int, std::string> results = links.spread(speakers, test_pairs(links, all_partners(speakers, rank)));
    if (rank == 0) report.job->pairs = unpack_pairs(report.hosts, results);
  }
  // Or finalizing would wait to deliver what is queued for a blocked peer.
  if (!links.problems().empty()) tutti_group_abort(tutti_world(), "some ranks cannot reach each other");
  if (rank != 0) return {};

  if (!silence.empty()) report.job->problems.push_back(silence);
  report.job->differences = find_differences(report.hosts);
  mark_slow_pairs(report.job->pairs);
  return report;
}

void complain_alone(std::optional<int> rank, const std::string& problem) {
  std::vector<std::string> identity = {host_name()};
  for (const Fact& fact : network_facts(Settings(environ, nullptr))) {
    if (!fact.addresses.empty()) identity.push_back(fact.name + ' ' + fact.addresses);
  }
  fmt::print(stderr, "tutti report: rank {} ({}): {}\n", rank ? std::to_string(*rank) : "unknown", join(identity),
             problem);
}

}  // namespace tutti::report
