// A group's recent calls in one lane: a ring that is always on. Writing takes a few plain stores, and the control
// thread reads while calls go on.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <ctime>
#include <vector>

#include "link/signature.h"

namespace tutti {

// Good to a few milliseconds, and a fifth of the cost of the precise clock.
inline int64_t coarse_milliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

struct CallRecord {
  Signature signature;
  int32_t peer = -1;  // Of a send or receive, in the group.
  uint32_t is_send = 0;
  int64_t milliseconds = 0;  // When it began: on the coarse clock in the log, and how long ago in a report.
};

class CallLog {
 public:
  static constexpr size_t capacity = 32;

  // For a lane whose calls take turns.
  void add_alone(const CallRecord& record) {
    const uint64_t index = count_.load(std::memory_order_relaxed);
    count_.store(index + 1, std::memory_order_relaxed);
    write(index, record);
  }
  void add(const CallRecord& record) { write(count_.fetch_add(1, std::memory_order_relaxed), record); }

  // Oldest first. An entry that is being overwritten is left out.
  std::vector<CallRecord> recent(size_t most) const {
    const uint64_t end = count_.load(std::memory_order_relaxed);
    std::vector<CallRecord> records;
    for (uint64_t index = end - std::min<uint64_t>({end, most, capacity}); index < end; ++index) {
      const Slot& slot = slots_[index % capacity];
      // Acquire throughout: a word of a later entry implies that the second look at the version sees it change.
      if (slot.version.load(std::memory_order_acquire) != index + 1) continue;
      Words words;
      for (size_t i = 0; i < words.size(); ++i) words[i] = slot.words[i].load(std::memory_order_acquire);
      if (slot.version.load(std::memory_order_acquire) == index + 1)
        records.push_back(std::bit_cast<CallRecord>(words));
    }
    return records;
  }

 private:
  using Words = std::array<uint64_t, sizeof(CallRecord) / sizeof(uint64_t)>;
  struct Slot {
    std::atomic<uint64_t> version{0};  // The entry's index plus one; 0 while it is written.
    std::array<std::atomic<uint64_t>, std::tuple_size_v<Words>> words{};
  };

  // Release throughout: pairs with the acquires in recent().
  void write(uint64_t index, const CallRecord& record) {
    Slot& slot = slots_[index % capacity];
    const auto words = std::bit_cast<Words>(record);
    slot.version.store(0, std::memory_order_relaxed);
    for (size_t i = 0; i < words.size(); ++i) slot.words[i].store(words[i], std::memory_order_release);
    slot.version.store(index + 1, std::memory_order_release);
  }

  std::atomic<uint64_t> count_{0};
  std::array<Slot, capacity> slots_;
};

}  // namespace tutti
