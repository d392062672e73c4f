#include "budget.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <filesystem>

namespace tutti::tcp {
namespace {

constexpr Clock::duration thrift_after_exhaustion = 1min;

// 0 where it cannot be told.
size_t open_descriptors() {
  constexpr const char* folder = "/proc/self/fd";
  // From Linux 6.2 on, the size is the count.
  struct stat status {};
  if (stat(folder, &status) == 0 && status.st_size > 0) return static_cast<size_t>(status.st_size);
  size_t count = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) ++count;
  return count;
}

}  // namespace

// Half of the limit is kept, since nobody knows how many peers are still to come.
bool DescriptorBudget::allows(size_t count, const tutti_net_host_t& host) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (!was_exhausted_since(Clock::now() - thrift_after_exhaustion) &&
      open_descriptors() + claimed_ + count <= limit.rlim_cur / 2) {
    return true;
  }
  if (!std::exchange(has_warned_, true)) {
    plugin::note(host,
                 "Some connections use only one interface, because this process may open only " +
                     std::to_string(limit.rlim_cur) +
                     " files. Raise `ulimit -n`, or name fewer interfaces in TUTTI_SOCKET_IFNAME.",
                 TUTTI_NET_LOG_WARN);
  }
  return false;
}

}  // namespace tutti::tcp
