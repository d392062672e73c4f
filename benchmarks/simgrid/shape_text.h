// Shapes as the command line gives them.
#pragma once

#include <cstdio>
#include <stdexcept>
#include <string>

#include "plan/shape.h"

namespace tutti::plan {

inline Shape parse_shape(const std::string& text) {
  int hosts = 0, per_host = 0, length = 0;
  if (std::sscanf(text.c_str(), "%5dx%4d%n", &hosts, &per_host, &length) != 2 || length != std::ssize(text) ||
      hosts < 2 || per_host < 1) {
    throw std::invalid_argument("'" + text + "' is no shape. Give 2 or more hosts and the ranks on each, as in 16x8");
  }
  std::vector<int> host_of_rank;
  for (int host = 0; host < hosts; ++host) host_of_rank.insert(host_of_rank.end(), per_host, host);
  return Shape(host_of_rank);
}

}  // namespace tutti::plan
