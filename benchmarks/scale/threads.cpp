// Usage: scale_threads [RANKS]
// Init, a split and checked all-reduces with ranks as threads, and what the average rank holds afterwards.
#include <fmt/core.h>
#include <nlohmann/json.hpp>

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
  const nlohmann::json figures{{"ranks", size},
                               {"init_s", job.init_seconds},
                               {"split_s", job.split_seconds},
                               {"all_reduce_s", job.all_reduce_seconds},
                               {"heap_bytes_after_init", job.after_init.heap_bytes / size},
                               {"heap_bytes", job.at_end.heap_bytes / size},
                               {"descriptors", job.at_end.descriptors / size},
                               {"mappings", job.at_end.mappings / size}};
  fmt::print("{}\n", figures.dump());
}
