#include "topology/home.h"

#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iterator>

namespace tutti::topology {
namespace {

// The kernel's form of a set of CPUs or nodes, as large as it can be configured.
struct Mask {
  static constexpr int word_bits = 8 * sizeof(unsigned long);
  static constexpr int bits = 8192;

  Mask() = default;
  explicit Mask(const std::vector<int>& members) {
    for (const int member : members) {
      if (member >= 0 && member < bits) words[member / word_bits] |= 1UL << member % word_bits;
    }
  }

  std::array<unsigned long, bits / word_bits> words{};
};

bool has_default_memory_policy() {
  int mode = -1;
  return syscall(SYS_get_mempolicy, &mode, nullptr, 0UL, nullptr, 0UL) == 0 && mode == MPOL_DEFAULT;
}

}  // namespace

std::vector<int> allowed_cpus() {
  Mask mask;
  const long bytes = syscall(SYS_sched_getaffinity, 0, sizeof mask, &mask);
  std::vector<int> cpus;
  for (int cpu = 0; cpu < bytes * 8; ++cpu) {
    if ((mask.words[cpu / Mask::word_bits] >> cpu % Mask::word_bits & 1) != 0) cpus.push_back(cpu);
  }
  return cpus;
}

bool run_on(const std::vector<int>& cpus) {
  const Mask mask(cpus);
  return syscall(SYS_sched_setaffinity, 0, sizeof mask, &mask) == 0;
}

Home& home_of_this_thread() {
  thread_local Home home;
  return home;
}

AtHome::AtHome(const Home& home) {
  if (home.numa_node < 0) return;
  // The application may have bound the thread elsewhere since init.
  std::vector<int> before = allowed_cpus(), cpus;
  std::set_intersection(before.begin(), before.end(), home.cpus.begin(), home.cpus.end(), std::back_inserter(cpus));
  if (cpus.empty()) return;
  if (cpus != before && run_on(cpus)) cpus_before_ = std::move(before);
  const Mask node(std::vector{home.numa_node});
  has_set_policy_ = has_default_memory_policy() &&
                    syscall(SYS_set_mempolicy, MPOL_PREFERRED, &node, static_cast<unsigned long>(Mask::bits)) == 0;
}

AtHome::~AtHome() {
  if (has_set_policy_) syscall(SYS_set_mempolicy, MPOL_DEFAULT, nullptr, 0UL);
  if (!cpus_before_.empty()) run_on(cpus_before_);
}

void keep_at_home(const Home& home, void* pages, size_t bytes) {
  if (home.numa_node < 0 || !has_default_memory_policy()) return;
  const Mask node(std::vector{home.numa_node});
  syscall(SYS_mbind, pages, bytes, MPOL_PREFERRED, &node, static_cast<unsigned long>(Mask::bits), 0U);
}

}  // namespace tutti::topology
