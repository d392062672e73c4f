// Writes to shared lines that another core will read: through the caches or past them, whichever has lately been
// faster. One thread at a time.
//
// That depends on the CPU and on whether the two cores share a cache. On one EPYC each way took twice the other's time
// for some pair of cores. A virtual machine hides where its cores are, and moves them, so this measures.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <utility>

#include "cpu/copy.h"
#include "support/clock.h"

namespace tutti::shm {

// Keeps to one of two ways for a spell of writes, and then takes the cheaper. The other's cost fades, so that it is
// tried again, the sooner the closer it came. These trials take about 1% of the time.
class WayChooser {
 public:
  bool takes_second() const { return takes_second_; }
  // Counts a write. A spell's first half is not timed, since the lines are still as the other way left them.
  bool is_next_timed() { return ++writes_ > spell / 2 && writes_ % 4 == 0; }
  void note_cost(float cost) {
    // The least, since a thread may lose its core in any of them.
    cost_ = std::min(cost_, cost);
    if (writes_ < spell) return;
    other_cost_ *= fading;
    const float before = std::exchange(earlier_cost_, cost_);
    if (before != 0 && std::max(cost_, before) > 1.5F * std::min(cost_, before)) {
      // The calls or the cores have changed, so the other way is due in a few spells at the latest.
      other_cost_ = std::min(other_cost_, 1.03F * cost_);
    } else if (other_cost_ < cost_) {
      other_cost_ = std::exchange(earlier_cost_, 0);
      takes_second_ = !takes_second_;
    }
    cost_ = INFINITY;
    writes_ = 0;
  }

 private:
  static constexpr uint8_t spell = 32;
  static constexpr float fading = 0.995F;

  float cost_ = INFINITY;
  float earlier_cost_ = 0;  // Of the spell before, if that went the same way.
  float other_cost_ = 0;
  uint8_t writes_ = 0;
  bool takes_second_ = false;
};

class SharedWriter {
 public:
  void write(std::byte* to, const std::byte* from, size_t bytes) {
    WayChooser& chooser = by_size_[std::min<size_t>(std::bit_width(bytes >> 12), by_size_.size() - 1)];
    const bool passes_caches = chooser.takes_second();
    const auto copy = passes_caches ? kernels::write_past_caches : kernels::overwrite;
    if (bytes == 0 || !chooser.is_next_timed()) return copy(to, from, bytes);
    const Instant start = Clock::now();
    copy(to, from, bytes);
    // Sequentially consistent: it waits until the stores have left the core.
    fence_.exchange(true);
    const float cost = static_cast<float>((Clock::now() - start).count()) / static_cast<float>(bytes);
    chooser.note_cost(passes_caches ? cost * weight_past_caches : cost);
  }

 private:
  // The reader must then fetch from memory, which takes it nearly as long again.
  static constexpr float weight_past_caches = 1.75F;

  std::array<WayChooser, 4> by_size_;
  std::atomic<bool> fence_{false};
};

}  // namespace tutti::shm
