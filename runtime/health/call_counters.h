// A group's calls, bytes and time for each kind of call. Always on, so a short call pays a few plain stores.
// Each kind has one writer at a time, and one thread at a time reads. Relaxed throughout: no number publishes another.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>
#include <vector>

#include "call/signature.h"
#include "support/clock.h"
#include "support/types.h"

namespace tutti {

// Those of a rank's larger buffer. Where counts are private, the signature knows only one block.
inline uint64_t bytes_of(const Signature& call, int ranks) {
  const bool has_even_blocks = has(call.kind, CallTraits::takes_all | CallTraits::gives_all) &&
                               !has(call.kind, CallTraits::shared_counts | CallTraits::private_counts);
  return call.count * type_bytes(call.plain_type()) * (has_even_blocks ? static_cast<uint64_t>(ranks) : 1);
}

class Tally {
 public:
  void count(uint64_t bytes, uint64_t calls = 1) {
    add(calls_, calls);
    add(bytes_, bytes);
  }
  void add_time(Duration time) { add(time_, 2 * time.count()); }
  // The time runs from the one to the other, so a reader sees a long call while it lasts.
  void open(Instant now) { add(time_, 1 - 2 * now.time_since_epoch().count()); }
  void close(Instant now) { add(time_, 2 * now.time_since_epoch().count() - 1); }

  uint64_t calls() const { return calls_.load(std::memory_order_relaxed); }
  uint64_t bytes() const { return bytes_.load(std::memory_order_relaxed); }
  // Never less than before, although the writer reads the clock a moment before it closes.
  Duration time(Instant now) const {
    const int64_t word = time_.load(std::memory_order_relaxed);
    return shown_ = std::max(shown_, Duration(word >> 1) + ((word & 1) != 0 ? now.time_since_epoch() : Duration{}));
  }

 private:
  template <typename T>
  static void add(std::atomic<T>& sum, std::type_identity_t<T> term) {
    sum.store(sum.load(std::memory_order_relaxed) + term, std::memory_order_relaxed);
  }

  std::atomic<uint64_t> calls_{0};
  std::atomic<uint64_t> bytes_{0};
  std::atomic<int64_t> time_{0};  // Twice the nanoseconds. While it is open, odd and less the time of opening.
  mutable Duration shown_{};
};

// Spreads call numbers evenly, also every second or every eighth of them. The calls with low keys are the ones that get
// timed and compared, so all ranks pick the same.
constexpr uint32_t key_of_call(uint64_t number) { return static_cast<uint32_t>(number * 0x9e3779b97f4a7c15 >> 32); }

// How long some of a group's recent collectives took on this rank.
class CallSamples {
 public:
  struct alignas(8) Sample {
    uint32_t key;
    float seconds;
  };
  static constexpr size_t capacity = 64;
  static constexpr Duration lifetime = 10s;

  void offer(uint64_t sequence, Duration time, Instant now) {
    const uint32_t key = key_of_call(sequence);
    Slot& slot = slots_[(sequence * 0x6a09e667f3bcc909 >> 32) * capacity >> 32];
    if (slot.is_newer_than(now - lifetime) && slot.sample.load(std::memory_order_relaxed).key < key) return;
    slot.sample.store({key, static_cast<float>(to_seconds(time))}, std::memory_order_relaxed);
    slot.ended.store(now, std::memory_order_relaxed);
  }

  std::vector<Sample> since(Instant time) const {
    std::vector<Sample> samples;
    for (const Slot& slot : slots_) {
      if (slot.is_newer_than(time)) samples.push_back(slot.sample.load(std::memory_order_relaxed));
    }
    return samples;
  }

 private:
  struct Slot {
    std::atomic<Sample> sample{};
    std::atomic<Instant> ended{Instant::min()};

    bool is_newer_than(Instant time) const { return ended.load(std::memory_order_relaxed) > time; }
  };

  std::array<Slot, capacity> slots_;
};

// Times one call after another. Reading the clock twice takes a quarter of the shortest call. So of short calls in
// quick succession it times one in 32, which stands for the others. Long calls, and all waiting, are timed exactly.
class CallTimer {
 public:
  static constexpr uint64_t least_long_bytes = 64 << 10;

  void begin(Tally& tally, uint64_t number, uint64_t bytes) {
    const bool is_sampled = is_dense_ && bytes < least_long_bytes;
    if (!is_sampled || key_of_call(number) <= UINT32_MAX / calls_per_sample) [[unlikely]]
      start(tally, number, is_sampled);
  }
  // The call has stopped spinning.
  void note_waiting(Tally& tally);
  bool is_running() const { return tally_ != nullptr; }
  // Only while it is running. `samples` may be null.
  void end(CallSamples* samples);

 private:
  static constexpr uint32_t calls_per_sample = 32;

  void start(Tally& tally, uint64_t number, bool is_sampled);
  void count_for_the_others(Instant now);

  Tally* tally_ = nullptr;
  bool is_dense_ = false;
  bool stands_for_others_ = false;
  bool is_whole_ = false;  // Timed from its beginning.
  uint64_t number_ = 0;
  Instant began_{};
};

class CallCounters {
 public:
  Tally& of(CallKind kind) { return tallies_[static_cast<size_t>(kind)]; }
  const Tally& of(CallKind kind) const { return tallies_[static_cast<size_t>(kind)]; }

  struct Total {
    uint64_t calls = 0;
    uint64_t bytes = 0;
    Duration time{};

    Total& operator+=(const Total& other) {
      return *this = {calls + other.calls, bytes + other.bytes, time + other.time};
    }
    Total operator-(const Total& other) const { return {calls - other.calls, bytes - other.bytes, time - other.time}; }
  };
  Total total(Instant now) const;

  // For the holder of the turn.
  void begin_collective(const Signature& call, uint64_t bytes) {
    of(call.kind).count(bytes);
    collective_timer.begin(of(call.kind), call.sequence, bytes);
  }
  void complete_collective() {
    if (collective_timer.is_running()) [[unlikely]]
      collective_timer.end(&samples);
  }

  CallTimer collective_timer;  // For the holder of the turn.
  CallSamples samples;

 private:
  std::array<Tally, call_traits.size()> tallies_;
};

}  // namespace tutti
