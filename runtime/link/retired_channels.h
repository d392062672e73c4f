// The channels that were closed most recently, so that what still arrives for them is dropped rather than kept for a
// group that will never ask. Only a failed call leaves such stragglers, and they come soon.
#pragma once

#include <algorithm>
#include <array>

#include "link/link.h"

namespace tutti {

class RetiredChannels {
 public:
  void add(ChannelId channel) { recent_[count_++ % recent_.size()] = channel; }
  bool contains(ChannelId channel) const {
    const auto end = recent_.begin() + static_cast<ptrdiff_t>(std::min(count_, recent_.size()));
    return std::find(recent_.begin(), end, channel) != end;
  }

 private:
  std::array<ChannelId, 256> recent_{};
  size_t count_ = 0;
};

}  // namespace tutti
