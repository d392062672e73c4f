// The facts that are read from the kernel and the environment.
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstring>
#include <set>

#include "../process.h"
#include "cpu/reduce.h"
#include "places.h"
#include "support/environment.h"
#include "support/setting_table.h"
#include "support/text.h"
#include "survey.h"
#include "topology/cpus.h"
#include "topology/interfaces.h"

namespace tutti::report {
namespace {

std::string size_text(uint64_t bytes) {
  if (bytes >= 1 << 30) return fmt::format("{:.1f} GiB", static_cast<double>(bytes) / (1 << 30));
  return bytes >= 1 << 20 ? fmt::format("{} MiB", bytes >> 20) : fmt::format("{} KiB", bytes >> 10);
}

Fact limit_fact(const char* name, const std::string& value, bool is_tight, const char* advice) {
  return {"limits", name, value, is_tight ? Status::warning : Status::okay, is_tight ? advice : ""};
}

Fact shared_memory_fact() {
  struct statvfs system {};
  const bool is_there = statvfs("/dev/shm", &system) == 0;
  const uint64_t bytes = uint64_t{system.f_blocks} * system.f_frsize;
  // A tmpfs without a limit has no blocks.
  const bool is_unlimited = is_there && bytes == 0;
  const std::string value = is_unlimited ? "unlimited" : is_there ? size_text(bytes) : "missing";
  return limit_fact("/dev/shm", value, !is_unlimited && bytes < 512 << 20,
                    "Tutti does not use it, but MPI and UCX do, and may fail with less than 512 MiB. In Docker, pass "
                    "--shm-size=1g.");
}

rlim_t soft_limit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

Fact locked_memory_fact() {
  const rlim_t bytes = soft_limit(RLIMIT_MEMLOCK);
  return limit_fact("locked memory", bytes == RLIM_INFINITY ? "unlimited" : size_text(bytes),
                    bytes != RLIM_INFINITY && has_rdma_hardware(),
                    "RDMA locks every buffer. Set `ulimit -l unlimited`, or in Docker pass --ulimit memlock=-1.");
}

Fact open_files_fact() {
  const rlim_t count = soft_limit(RLIMIT_NOFILE);
  return limit_fact("open files", count == RLIM_INFINITY ? "unlimited" : std::to_string(count), count < 1024,
                    "A rank needs several for each peer. Raise `ulimit -n`, or in Docker pass --ulimit nofile=65536.");
}

Fact ptrace_fact() {
  const std::string scope = read_first_line("/proc/sys/kernel/yama/ptrace_scope");
  return limit_fact("ptrace scope", scope.empty() ? "none" : scope, !scope.empty() && scope != "0",
                    "Ranks may be unable to read each other's memory, which slows large messages within a host. Use "
                    "tutti_mem_alloc, or `sysctl kernel.yama.ptrace_scope=0`.");
}

Fact quota_fact(const CpuAllowance& cpus) {
  const double cores = cpus.quota_millicores / 1000.0;
  return limit_fact("CPU quota", cores == 0 ? "none" : fmt::format("{} cores", cores),
                    cores != 0 && cores < cpu_count(cpus),
                    "More ranks than that will be throttled. Start fewer, or raise Docker's --cpus.");
}

Fact interface_fact(const std::string& name, bool is_offered) {
  std::vector<std::string> traits;
  if (const uint64_t megabits = interface_megabits(name))
    traits.push_back(fmt::format("{} Gbit/s", static_cast<double>(megabits) / 1000));
  if (const uint64_t mtu = read_number("/sys/class/net/" + name + "/mtu")) traits.push_back(fmt::format("MTU {}", mtu));
  traits.emplace_back(is_offered ? "used" : "unused");
  return {"network", name, join(traits)};
}

// The files say "4: ACTIVE" and "200 Gb/sec (4X HDR)".
Fact port_fact(const std::string& adapter, const std::string& port) {
  const std::string folder = fmt::format("{}/{}/ports/{}", rdma_folder, adapter, port);
  const std::string state = read_first_line(folder + "/state");
  const std::string rate = read_first_line(folder + "/rate");
  return {"network", adapter + ':' + port,
          fmt::format("{}, {}, {}", read_first_line(folder + "/link_layer"), rate.substr(0, rate.find(" (")),
                      to_lower(state.substr(state.find(' ') + 1)))};
}

// Those that are set, apart from the ones that Tutti's NCCL library reads itself.
std::set<std::string> nccl_variables() {
  std::set<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string name(*entry, std::strcspn(*entry, "="));
    if (name.starts_with("NCCL_") && !trim(variable(name.c_str())).empty()) names.insert(printable(name, 100));
  }
  for (const char* name : {"NCCL_COMM_ID", "NCCL_COMM_BLOCKING", "NCCL_DEBUG"}) names.erase(name);
  return names;
}

}  // namespace

std::vector<Fact> installation_facts() {
  return {{"tutti", "version", tutti_version()},
          {"tutti", "git hash", git_hash},
          {"tutti", "git branch", git_branch},
          {"tutti", "SIMD", kernels::simd_target()},
          {"tutti", "install path", std::filesystem::path(launcher::own_program()).parent_path().parent_path()},
          {"tutti", "libraries", library_folder()}};
}

std::vector<Fact> network_facts(const Settings& settings) {
  std::vector<Fact> facts;
  const std::vector<Interface> all = list_interfaces();
  std::vector<Interface> offered;
  try {
    offered = choose_interfaces(all, settings.text("TUTTI_SOCKET_IFNAME"));
  } catch (const Error& error) {
    facts.push_back({"network", "interface", "none usable", Status::warning, error.what()});
  }
  for (const Interface& interface : all) {
    const auto has_its_name = [&](const auto& other) { return other.name == interface.name; };
    const bool is_offered = std::any_of(offered.begin(), offered.end(), has_its_name);
    if (interface.loopback && !is_offered) continue;
    auto fact = std::find_if(facts.begin(), facts.end(), has_its_name);
    if (fact == facts.end()) fact = facts.insert(fact, interface_fact(interface.name, is_offered));
    fact->addresses +=
        fmt::format("{}{}/{}", fact->addresses.empty() ? "" : " ", interface.address.text(), interface.prefix_bits);
  }
  for (const std::string& adapter : list_folder(rdma_folder)) {
    for (const std::string& port : list_folder(fmt::format("{}/{}/ports", rdma_folder, adapter)))
      facts.push_back(port_fact(adapter, port));
  }
  if (!has_rdma_hardware()) facts.push_back({"network", "RDMA adapters", "none"});
  return facts;
}

std::vector<Fact> limit_facts() {
  const CpuAllowance cpus = read_cpu_allowance();
  return {shared_memory_fact(),
          locked_memory_fact(),
          open_files_fact(),
          ptrace_fact(),
          {"limits", "CPUs", std::to_string(cpu_count(cpus))},
          quota_fact(cpus)};
}

// A bad value is the failure of the probe of init.
std::vector<Fact> setting_facts(const Settings& settings) {
  std::vector<Fact> facts;
  std::set<std::string> idle = nccl_variables();
  for (const SettingRow& row : setting_table()) {
    const std::string name(row.name);
    std::string value(trim(variable(name.c_str())));
    if (const FallbackRow* fallback = find_fallback(name); fallback && value.empty() && settings.is_given(name)) {
      value = fmt::format("{} (from {})", settings.text(name), fallback->variable);
      idle.erase(std::string(fallback->variable));
    }
    if (!value.empty()) facts.push_back({"settings", name, name == "TUTTI_SECRET" ? "(set)" : value});
  }
  // Without its value, since it may be a misspelt TUTTI_SECRET.
  for (const std::string& warning : settings.warnings())
    facts.push_back({"settings", warning.substr(0, warning.find(' ')), "(unknown)", Status::warning, warning});
  facts.push_back({"settings", facts.empty() ? "all" : "others", "default"});
  for (const std::string& name : idle) facts.push_back({"settings", name, "(no effect on Tutti)"});
  return facts;
}

}  // namespace tutti::report
