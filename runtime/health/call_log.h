// A group's recent calls in one lane: a ring that is always on. Writing takes a few plain stores, and the control
// thread reads while calls go on.
#pragma once

#include <tutti/tutti.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <ctime>
#include <vector>

#include "call/signature.h"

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

  // One thread at a time.
  void add(const Signature& call, int peer = TUTTI_NO_RANK, bool is_send = false) {
    const uint64_t index = count_.load(std::memory_order_relaxed);
    count_.store(index + 1, std::memory_order_relaxed);
    write(index, call, {peer, is_send ? 1 : 0});
  }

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

  // Release throughout: pairs with the acquires in recent(). The words are those of a CallRecord. Building one first
  // would stall until the message before it has left the core, which took 80 ns.
  void write(uint64_t index, const Signature& call, std::array<int32_t, 2> peer_and_is_send) {
    static_assert(offsetof(CallRecord, peer) == 3 * sizeof(uint64_t) && std::tuple_size_v<Words> == 5);
    Slot& slot = slots_[index % capacity];
    slot.version.store(0, std::memory_order_relaxed);
    for (size_t i = 0; i < 3; ++i) {
      uint64_t word = 0;
      std::memcpy(&word, reinterpret_cast<const char*>(&call) + i * sizeof word, sizeof word);
      slot.words[i].store(word, std::memory_order_release);
    }
    slot.words[3].store(std::bit_cast<uint64_t>(peer_and_is_send), std::memory_order_release);
    slot.words[4].store(static_cast<uint64_t>(coarse_milliseconds()), std::memory_order_release);
    slot.version.store(index + 1, std::memory_order_release);
  }

  std::atomic<uint64_t> count_{0};
  std::array<Slot, capacity> slots_;
};

}  // namespace tutti
