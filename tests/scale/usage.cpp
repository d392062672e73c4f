#include "scale/usage.h"

#include <malloc.h>
#include <sys/resource.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace tutti::test {

Usage Usage::now() {
  const struct mallinfo2 heap = mallinfo2();
  Usage usage{.heap_bytes = static_cast<long>(heap.uordblks + heap.hblkhd)};
  // One of them is the folder's own.
  usage.descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}) - 1;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line); ++usage.mappings)
    usage.memory_files += line.find("/memfd:") != std::string::npos ? 1 : 0;
  return usage;
}

long allow_most_descriptors() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<long>(limit.rlim_max);
}

}  // namespace tutti::test
