#include "health/call_counters.h"

namespace tutti {
namespace {

// Calls that follow each other more slowly lose under 0.5% to the clock.
constexpr Duration dense_spacing = 10us;
// A short call that takes longer has lost its core, which says nothing about the others.
constexpr Duration longest_short_call = 200us;

}  // namespace

void CallTimer::start(Tally& tally, uint64_t number, bool is_sampled) {
  const Instant now = Clock::now();
  is_dense_ = now - began_ < dense_spacing * static_cast<int64_t>(number - number_);
  stands_for_others_ = is_sampled;
  is_whole_ = true;
  number_ = number;
  began_ = now;
  tally_ = &tally;
  tally.open(now);
}

void CallTimer::count_for_the_others(Instant now) {
  if (std::exchange(stands_for_others_, false))
    tally_->add_time(std::min(now - began_, longest_short_call) * (calls_per_sample - 1));
}

void CallTimer::note_waiting(Tally& tally) {
  if (is_running()) return count_for_the_others(Clock::now());
  is_whole_ = false;
  tally_ = &tally;
  tally.open(Clock::now());
}

void CallTimer::end(CallSamples* samples) {
  const Instant now = Clock::now();
  count_for_the_others(now);
  std::exchange(tally_, nullptr)->close(now);
  if (samples != nullptr && is_whole_) samples->offer(number_, now - began_, now);
}

CallCounters::Total CallCounters::total(Instant now) const {
  Total total;
  for (const Tally& tally : tallies_) total += {tally.calls(), tally.bytes(), tally.time(now)};
  return total;
}

}  // namespace tutti
