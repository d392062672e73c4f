// Ends a rank of a test job where something is wrong.
#pragma once

#include <tutti/tutti.h>

#include <cstdio>
#include <cstdlib>
#include <string>

namespace tutti::test {

inline void require(const std::string& problem) {
  if (problem.empty()) return;
  std::printf("failed: %s\n", problem.c_str());
  std::exit(1);
}

inline void check(tutti_result_t result) { require(result == TUTTI_SUCCESS ? "" : tutti_last_error()); }

}  // namespace tutti::test
