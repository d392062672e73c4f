#include "host_options.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "slurm.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

constexpr size_t longest_inline_list = 8 << 10;
// MPICH reads a rank map from no file.
constexpr size_t longest_rank_map = 100 << 10;

HostOptions mpich_hosts_by_runs(const std::vector<std::string>& host_of_rank, const std::string& file_path) {
  HostOptions options{.words = {"-f", file_path}, .splits_hosts = true};
  for (size_t first = 0, end = 0; first < host_of_rank.size(); first = end) {
    while (end < host_of_rank.size() && host_of_rank[end] == host_of_rank[first]) ++end;
    options.file_text += fmt::format("{}:{}\n", host_of_rank[first], end - first);
  }
  return options;
}

// A host that stood twice would count as two, each with a local rank 0.
HostOptions mpich_hosts(const Job& job, const std::string& file_path) {
  const std::vector<std::string>& host_of_rank = job.hosts;
  std::map<std::string, int> index_of;
  std::vector<std::string> hosts;
  std::vector<int> counts, rank_map;
  for (const std::string& host : host_of_rank) {
    const auto [known, is_new] = index_of.emplace(host, hosts.size());
    if (is_new) hosts.push_back(host);
    counts.resize(hosts.size());
    ++counts[rank_map.emplace_back(known->second)];
  }
  for (size_t i = 0; i < hosts.size(); ++i) hosts[i] += fmt::format(":{}", counts[i]);
  HostOptions options = list_or_file(hosts, {"-hosts", ""}, {"-f", file_path});
  if (std::is_sorted(rank_map.begin(), rank_map.end())) return options;
  const std::string cycle = encode_cycle(rank_map);
  // MPICH 4.0 has no rank maps.
  const bool has_rank_maps = output_of({job.launcher_path, "-help"}, true).find("-rankmap") != std::string::npos;
  if (!has_rank_maps || cycle.size() > longest_rank_map) return mpich_hosts_by_runs(host_of_rank, file_path);
  options.words.insert(options.words.end(), {"-rankmap", cycle});
  return options;
}

}  // namespace

HostOptions list_or_file(const std::vector<std::string>& entries, Arguments with_list, Arguments with_file) {
  const std::string list = join(entries, ",");
  if (list.size() > longest_inline_list) return {std::move(with_file), join(entries, "\n") + '\n'};
  with_list.back() += list;
  return {std::move(with_list), ""};
}

HostOptions host_options(const Job& job, const std::string& file_path) {
  if (job.hosts.empty()) return {};
  if (job.orders.launcher == LauncherKind::mpich) return mpich_hosts(job, file_path);
  if (job.orders.launcher == LauncherKind::slurm) return slurm_host_options(job, file_path);
  // Only the sequential mapper keeps to the order of hosts: others put this one first.
  return list_or_file(job.hosts, {"--map-by", "seq:OVERSUBSCRIBE", "--host", ""},
                      {"--map-by", "seq:OVERSUBSCRIBE", "--hostfile", file_path});
}

void count_local_ranks(const std::vector<std::string>& host_of_rank, std::vector<int>& local_ranks,
                       std::vector<int>& local_sizes) {
  std::map<std::string_view, int> count_of;
  for (const std::string& host : host_of_rank) local_ranks.push_back(count_of[host]++);
  for (const std::string& host : host_of_rank) local_sizes.push_back(count_of[host]);
}

}  // namespace tutti::launcher
