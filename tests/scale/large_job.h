// Ranks as threads of one host that init, split in two, and check an all-reduce in the world and in their half.
#pragma once

#include <string>

#include "scale/usage.h"

namespace tutti::test {

struct LargeJob {
  std::string failure;  // The first, or empty.
  double init_seconds = 0;
  double split_seconds = 0;
  double all_reduce_seconds = 0;
  // Of all ranks together.
  Usage after_init;
  Usage at_end;
};

LargeJob run_large_job(int size);

}  // namespace tutti::test
