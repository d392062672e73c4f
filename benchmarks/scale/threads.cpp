// Usage: scale_threads [RANKS]
// Init, a split and checked all-reduces with ranks as threads, and what the average rank holds afterwards.
#include <fmt/core.h>

#include <cstdlib>

#include "scale/large_job.h"

int main(int argc, char** argv) {
  const int size = argc > 1 ? std::atoi(argv[1]) : 1024;
  if (size < 1) {
    fmt::print(stderr, "Usage: scale_threads [RANKS]\n");
    return 2;
  }
  tutti::test::allow_most_descriptors();
  const tutti::test::LargeJob job = tutti::test::run_large_job(size);
  if (!job.failure.empty()) {
    fmt::print(stderr, "{}\n", job.failure);
    return 1;
  }
  fmt::print(R"({{"ranks": {}, "init_s": {:.2f}, "split_s": {:.2f}, "all_reduce_s": {:.2f}, )"
             R"("heap_bytes_after_init": {}, "heap_bytes": {}, "descriptors": {}, "mappings": {}}})"
             "\n",
             size, job.init_seconds, job.split_seconds, job.all_reduce_seconds, job.after_init.heap_bytes / size,
             job.at_end.heap_bytes / size, job.at_end.descriptors / size, job.at_end.mappings / size);
}
