#include "slurm.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <map>
#include <sstream>
#include <unordered_map>

#include "hosts.h"
#include "peers/endpoints.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/node_list.h"
#include "support/secret.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

// Slurm's commands must be of one release.
std::string output_of_slurm(const std::string& srun_path, Arguments command, bool includes_errors = false) {
  const std::string beside = find_program(std::filesystem::path(srun_path).replace_filename(command[0]));
  if (!beside.empty()) command[0] = beside;
  return output_of(command, includes_errors);
}

std::vector<std::string> expand_nodes(const std::string& list) {
  std::vector<std::string> names;
  for (const std::string_view part : split_node_list(list)) {
    const NodePattern pattern(part);
    if (std::ssize(names) + pattern.count() > most_ranks)
      throw UsageError(fmt::format("Slurm's list of nodes has over {} names.", most_ranks));
    for (int64_t index = 0; index < pattern.count(); ++index) names.push_back(pattern.name(index));
  }
  return names;
}

std::string short_name(const std::string& host) { return to_lower(host.substr(0, host.find('.'))); }

std::vector<std::string> addresses_of(const std::string& host) {
  std::vector<std::string> texts;
  try {
    for (const IpAddress& address : resolve({host})) texts.push_back(address.text());
  } catch (const Error&) {
    return {};
  }
  return texts;
}

// Those of the allocation, or outside one those of the cluster, in the order in which Slurm gives them tasks.
class Nodes {
 public:
  explicit Nodes(std::string srun_path) : srun_path_(std::move(srun_path)) {
    if (!variable("SLURM_JOB_ID").empty()) list_ = variable("SLURM_JOB_NODELIST");
    if (!list_.empty()) cpus_ = expand_slurm_counts(variable("SLURM_JOB_CPUS_PER_NODE"));
    is_allocation_ = !list_.empty();
    if (!is_allocation_) list_ = trim(output_of_slurm(srun_path_, {"sinfo", "--noheader", "--all", "--format=%N"}));
    names_ = expand_nodes(list_);
    if (names_.empty()) throw std::runtime_error("sinfo lists no nodes. Check that Slurm's controller is up.");
    for (size_t index = 0; index < names_.size(); ++index) index_of_.emplace(to_lower(names_[index]), index);
    cpus_.resize(names_.size());
  }

  bool is_allocation() const { return is_allocation_; }
  const std::string& name(int index) const { return names_[index]; }
  int cpus(int index) const { return cpus_[index]; }

  // The controller and the name service are asked only for a host that is no node's name.
  int index_of(const std::string& host) {
    std::vector<std::string> spellings{to_lower(host), short_name(host)};
    if (is_this_host(host)) spellings.insert(spellings.end(), {to_lower(host_name()), short_name(host_name())});
    std::optional<int> index = find(spellings);
    if (!index) {
      learn_host_names();
      index = find(spellings);
    }
    if (!index) index = find_by_address(addresses_of(is_this_host(host) ? host_name() : host));
    if (index) return index_of_[spellings[0]] = *index;
    throw UsageError(
        fmt::format("{} is not among the nodes of {} ({}). Give a node's name or address, or another --launcher.",
                    is_this_host(host) ? fmt::format("this host, {},", host_name()) : host,
                    is_allocation_ ? "this Slurm allocation" : "the Slurm cluster", printable(list_)));
  }

 private:
  std::optional<int> find(const std::vector<std::string>& spellings) const {
    for (const std::string& spelling : spellings) {
      if (const auto known = index_of_.find(spelling); known != index_of_.end()) return known->second;
    }
    return {};
  }

  void learn_host_names() {
    if (std::exchange(knows_host_names_, true)) return;
    std::istringstream lines(
        output_of_slurm(srun_path_, {"sinfo", "--noheader", "--all", "--Node", "--format=%N %n %o"}));
    std::vector<std::pair<std::string, int>> spellings;
    for (std::string node, host, address; lines >> node >> host >> address;) {
      const std::optional<int> index = find({to_lower(node)});
      if (!index) continue;
      spellings.insert(spellings.end(), {{to_lower(host), *index}, {to_lower(address), *index}});
      unresolved_.emplace(*index, address);
    }
    index_of_.insert(spellings.begin(), spellings.end());
  }

  std::optional<int> find_by_address(const std::vector<std::string>& addresses) {
    while (!addresses.empty() && !find(addresses) && !unresolved_.empty()) {
      const auto node = unresolved_.extract(unresolved_.begin());
      for (const std::string& address : addresses_of(node.mapped())) index_of_.emplace(address, node.key());
    }
    return find(addresses);
  }

  std::string srun_path_;
  std::string list_;
  bool is_allocation_ = false;
  bool knows_host_names_ = false;
  std::vector<std::string> names_;
  std::vector<int> cpus_;
  std::unordered_map<std::string, int> index_of_;  // By any spelling, in lower case.
  std::map<int, std::string> unresolved_;          // Each node's NodeAddr, which may be a name.
};

// The nodes that have ranks, in Slurm's order.
struct Layout {
  std::vector<std::string> nodes;
  std::vector<int> tasks;
  std::vector<int> cpus;
  std::vector<int> node_of_rank;

  bool is_even() const { return std::ranges::min(tasks) == std::ranges::max(tasks); }
  bool has_cpu_for_each_task() const { return std::ranges::equal(tasks, cpus, std::less_equal{}); }
};

Layout lay_out(const Job& job, Nodes& nodes) {
  Layout layout;
  std::map<int, int> tasks_of;
  for (const std::string& host : job.hosts) ++tasks_of[layout.node_of_rank.emplace_back(nodes.index_of(host))];
  std::unordered_map<int, int> position_of;
  for (const auto& [index, tasks] : tasks_of) {
    position_of[index] = static_cast<int>(layout.nodes.size());
    layout.nodes.push_back(nodes.name(index));
    layout.tasks.push_back(tasks);
    layout.cpus.push_back(nodes.cpus(index));
  }
  for (int& node : layout.node_of_rank) node = position_of[node];
  // As srun will be told to allocate them.
  if (!nodes.is_allocation()) std::ranges::fill(layout.cpus, job.oversubscribes ? 1 : std::ranges::max(layout.tasks));
  return layout;
}

// Empty where only "arbitrary" gives the layout. The others pass over a node whose CPUs are used up, and say nothing.
std::string regular_distribution(const Layout& layout) {
  const std::vector<int>& nodes = layout.node_of_rank;
  const bool is_balanced =
      std::ranges::is_sorted(layout.tasks, std::greater{}) && layout.tasks.front() - layout.tasks.back() <= 1;
  const bool has_equal_cpus = std::ranges::min(layout.cpus) == std::ranges::max(layout.cpus);
  if (std::ranges::is_sorted(nodes) && is_balanced && (has_equal_cpus || layout.has_cpu_for_each_task()))
    return "block,NoPack";
  const auto plane = static_cast<size_t>(std::ranges::find_if(nodes, std::identity{}) - nodes.begin());
  if (plane == 0 || !layout.has_cpu_for_each_task()) return "";
  for (size_t rank = 0; rank < nodes.size(); ++rank) {
    if (static_cast<size_t>(nodes[rank]) != rank / plane % layout.nodes.size()) return "";
  }
  return fmt::format("plane={}", plane);
}

std::string digest_of_layout(const std::vector<std::string>& nodes, const std::vector<int>& tasks) {
  return fmt::format("{:x}", digest(fmt::format("{} {}", join(nodes), fmt::join(tasks, ","))));
}

}  // namespace

bool is_within_slurm_step() { return !variable("SLURM_STEP_NUM_TASKS").empty(); }

std::vector<int> expand_slurm_counts(const std::string& list) {
  std::vector<int> counts;
  for (const std::string& run : split(list, ',')) {
    int count = 0, nodes = 1;
    std::sscanf(run.c_str(), "%d(x%d)", &count, &nodes);
    counts.insert(counts.end(), std::clamp<int64_t>(nodes, 0, most_ranks - std::ssize(counts)), count);
  }
  return counts;
}

// An arbitrary distribution is the last resort: some sites forbid it, and it can crash the controller of Slurm 22.05.
HostOptions slurm_host_options(const Job& job, const std::string& file_path) {
  Nodes nodes(job.launcher_path);
  const Layout layout = lay_out(job, nodes);
  const std::string distribution = regular_distribution(layout);
  if (distribution.empty()) {
    std::vector<std::string> names;
    for (const int node : layout.node_of_rank) names.push_back(layout.nodes[node]);
    return list_or_file(names, {"--distribution=arbitrary", "--nodelist="},
                        {"--distribution=arbitrary", "--nodelist=" + file_path});
  }
  HostOptions options = list_or_file(layout.nodes, {"--nodelist="}, {"--nodelist=" + file_path});
  options.words.push_back(fmt::format("--nodes={}", layout.nodes.size()));
  options.words.push_back("--distribution=" + distribution);
  if (layout.is_even() && layout.has_cpu_for_each_task()) {
    options.words.push_back(fmt::format("--ntasks-per-node={}", layout.tasks[0]));
  } else if (!nodes.is_allocation()) {
    options.words.push_back(fmt::format("--mincpus={}", layout.cpus[0]));
  }
  options.slurm_layout = digest_of_layout(layout.nodes, layout.tasks);
  return options;
}

std::string layout_of_this_step() {
  return digest_of_layout(expand_nodes(variable("SLURM_STEP_NODELIST")),
                          expand_slurm_counts(variable("SLURM_STEP_TASKS_PER_NODE")));
}

std::string address_of_slurm_node(const std::string& name) {
  if (!addresses_of(name).empty() || find_program("sinfo").empty()) return name;
  const std::vector<std::string> addresses =
      split(output_of({"sinfo", "--noheader", "--all", "--Node", "--nodes=" + name, "--format=%o"}, false), '\n');
  return addresses.empty() ? name : addresses[0];
}

bool signal_slurm_step(const std::string& srun_path, pid_t srun, int number) {
  Arguments question{"scontrol", "--oneliner", "show", "step"};
  if (!variable("SLURM_JOB_ID").empty()) question.push_back(variable("SLURM_JOB_ID"));
  constexpr std::string_view step_key = "StepId=", srun_key = " SrunHost:Pid=";
  for (const std::string& line : split(output_of_slurm(srun_path, question), '\n')) {
    const size_t at = line.rfind(srun_key);
    char host[256] = {};
    pid_t pid = 0;
    if (!line.starts_with(step_key) || at == std::string::npos ||
        std::sscanf(line.c_str() + at + srun_key.size(), "%255[^:]:%d", host, &pid) != 2 || pid != srun ||
        short_name(host) != short_name(host_name())) {
      continue;
    }
    const std::string step = line.substr(step_key.size(), line.find(' ') - step_key.size());
    // It complains of each node whose ranks have ended already.
    output_of_slurm(srun_path, {"scancel", "--quiet", fmt::format("--signal={}", number), step}, true);
    return true;
  }
  return false;
}

}  // namespace tutti::launcher
