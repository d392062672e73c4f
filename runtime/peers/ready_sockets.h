// The descriptors that had an event when the control thread last woke.
#pragma once

#include <poll.h>

#include <algorithm>
#include <span>
#include <vector>

#include "support/descriptor.h"

namespace tutti {

class ReadySockets {
 public:
  void assign(std::span<const pollfd> events) {
    sorted_.clear();
    for (const pollfd& event : events) {
      if (event.revents != 0) sorted_.push_back(event.fd);
    }
    std::ranges::sort(sorted_);
  }
  bool contains(const Descriptor& descriptor) const { return std::ranges::binary_search(sorted_, descriptor.get()); }

 private:
  std::vector<int> sorted_;
};

}  // namespace tutti
