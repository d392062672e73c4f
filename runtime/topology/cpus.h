// The CPUs that this rank may use, and its caches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tutti {

struct CpuAllowance {
  std::vector<uint64_t> mask;     // One bit for each CPU that the thread may run on.
  uint32_t quota_millicores = 0;  // The control group's limit; 0 where there is none.
};

CpuAllowance read_cpu_allowance();

// The tightest quota of the control groups, v1 or v2, that `proc_cgroup` names under `cgroup_root`.
uint32_t read_cpu_quota(const std::string& proc_cgroup, const std::string& cgroup_root);

// How many of one machine's ranks take turns on a core, at worst. 1 or less: each has its own.
double ranks_per_core(std::span<const CpuAllowance> ranks);

int cpu_count(const CpuAllowance& allowance);

// The second level's, which a core has to itself.
size_t read_cache_bytes();

}  // namespace tutti
