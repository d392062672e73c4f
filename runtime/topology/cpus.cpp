#include "topology/cpus.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <fstream>

#include "support/error.h"
#include "support/system_files.h"
#include "support/text.h"

namespace tutti {
namespace {

// In thousandths of a core; 0 for "max", -1 or a missing file.
uint32_t quota_of_folder(const std::string& folder) {
  std::vector<std::string> fields = split(read_first_line(folder + "/cpu.max"), ' ');
  if (fields.size() != 2) {
    fields = {read_first_line(folder + "/cpu.cfs_quota_us"), read_first_line(folder + "/cpu.cfs_period_us")};
  }
  const long long quota = std::strtoll(fields[0].c_str(), nullptr, 10);
  const long long period = std::strtoll(fields[1].c_str(), nullptr, 10);
  return quota > 0 && period > 0 ? static_cast<uint32_t>(std::clamp(quota * 1000 / period, 1LL, 1LL << 30)) : 0;
}

bool is_subset(const std::vector<uint64_t>& inner, const std::vector<uint64_t>& outer) {
  for (size_t i = 0; i < inner.size(); ++i) {
    if ((inner[i] & ~(i < outer.size() ? outer[i] : 0)) != 0) return false;
  }
  return true;
}

}  // namespace

uint32_t read_cpu_quota(const std::string& proc_cgroup, const std::string& cgroup_root) {
  uint32_t tightest = 0;
  std::ifstream file(proc_cgroup);
  for (std::string line; std::getline(file, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::vector<std::string> controllers = split(line.substr(first + 1, second - first - 1), ',');
    const bool version_one = std::find(controllers.begin(), controllers.end(), "cpu") != controllers.end();
    if (!version_one && !controllers.empty()) continue;
    const std::string root = version_one ? cgroup_root + "/cpu" : cgroup_root;
    // A container sees its own group at the root, whatever the path says, so every ancestor counts.
    for (std::string path = line.substr(second + 1);; path.resize(path.rfind('/'))) {
      const uint32_t quota = quota_of_folder(root + path);
      if (quota != 0 && (tightest == 0 || quota < tightest)) tightest = quota;
      if (path.find('/') == std::string::npos) break;
    }
  }
  return tightest;
}

CpuAllowance read_cpu_allowance() {
  constexpr size_t most_cpus = 8192;
  std::vector<uint64_t> mask(most_cpus / 64);
  if (sched_getaffinity(0, most_cpus / 8, reinterpret_cast<cpu_set_t*>(mask.data())) != 0) {
    fail_system("read the CPU affinity");
  }
  while (!mask.empty() && mask.back() == 0) mask.pop_back();
  return {std::move(mask), read_cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup")};
}

int cpu_count(const CpuAllowance& allowance) {
  int count = 0;
  for (const uint64_t word : allowance.mask) count += std::popcount(word);
  return std::max(count, 1);
}

double ranks_per_core(std::span<const CpuAllowance> ranks) {
  double worst = 0;
  const std::vector<uint64_t>* previous = nullptr;
  for (const CpuAllowance& rank : ranks) {
    // Ranks are taken to share a quota, as they do in one container.
    if (rank.quota_millicores != 0) {
      worst = std::max(worst, static_cast<double>(ranks.size()) * 1000 / rank.quota_millicores);
    }
    if (previous != nullptr && *previous == rank.mask) continue;
    previous = &rank.mask;
    const auto confined = std::count_if(ranks.begin(), ranks.end(),
                                        [&](const CpuAllowance& other) { return is_subset(other.mask, rank.mask); });
    worst = std::max(worst, static_cast<double>(confined) / cpu_count(rank));
  }
  return worst;
}

size_t read_cache_bytes() {
  const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  // The C library does not know it on every architecture.
  return bytes > 0 ? static_cast<size_t>(bytes) : size_t{512} << 10;
}

}  // namespace tutti
