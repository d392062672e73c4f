// Kernels count their own calls, since the host does not see replays. The sums are kept in device memory, and each
// kernel writes a copy for the host as it ends. Nothing waits for a copy, so its words may arrive in any order.
#pragma once

#include "gpu/signals.h"

namespace tutti::kernels::gpu {

// A kind is a CallKind. That of batches follows the collectives.
constexpr uint32_t batch_kind = 16;

// What a launch adds.
struct CallCount {
  uint32_t kind;
  uint32_t calls;
  uint64_t bytes;
};

struct CallSums {
  uint64_t calls;
  uint64_t bytes;
  uint64_t nanoseconds;
};

struct OwnSums {
  CallSums of_kind[batch_kind + 1];
  uint64_t ended_collectives;
  uint64_t ended_batches;
};

struct ShownSums {
  // Batches run side by side, and an older copy may arrive last. So they take turns among these, and the largest holds.
  static constexpr uint32_t batch_copies = 32;

  // Ranks compare the times of the collectives with the lowest keys, which are key_of_call()'s. One in 64 has a key so
  // low that its time is kept for longer, and no two of those are fewer than 34 calls apart.
  static constexpr uint32_t latest_times = 64, rare_times = 128, rare_spacing = 32;
  static constexpr uint32_t oldest_time = rare_times * rare_spacing;
  TUTTI_HOST_DEVICE static constexpr uint32_t key_of(uint64_t number) { return number * 0x9e3779b97f4a7c15 >> 32; }
  TUTTI_HOST_DEVICE static constexpr uint32_t place_of_time(uint64_t number) {
    return key_of(number) >> 26 == 0 ? latest_times + number / rare_spacing % rare_times : number % latest_times;
  }

  CallSums copies[batch_kind + batch_copies];
  Line times[latest_times + rare_times];  // Flagged with the collective's number.
};

// For one thread of a launch.
TUTTI_DEVICE void count_call(OwnSums& own, ShownSums& shown, const CallCount& count, uint64_t nanoseconds) {
  const bool is_batch = count.kind == batch_kind;
  CallSums& sums = own.of_kind[count.kind];
  const uint64_t number = add_to_word(is_batch ? own.ended_batches : own.ended_collectives, 1) + 1;
  const CallSums before{add_to_word(sums.calls, count.calls), add_to_word(sums.bytes, count.bytes),
                        add_to_word(sums.nanoseconds, nanoseconds)};
  CallSums& copy = shown.copies[count.kind + (is_batch ? number % ShownSums::batch_copies : 0)];
  write_word(copy.calls, before.calls + count.calls);
  write_word(copy.bytes, before.bytes + count.bytes);
  write_word(copy.nanoseconds, before.nanoseconds + nanoseconds);
  if (!is_batch) write_line(shown.times[ShownSums::place_of_time(number)], nanoseconds, flag_for(number));
}

}  // namespace tutti::kernels::gpu
