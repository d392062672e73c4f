// Turns objects into the opaque handles of the C API. A handle holds a slot and a generation and is never
// dereferenced, so a stale or made-up one is detected. Pinning takes no lock. Any thread may call.
#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "support/doorbell.h"
#include "support/error.h"
#include "support/home_thread.h"
#include "support/mapping.h"
#include "support/mpi_progress.h"

namespace tutti {

template <typename T>
class HandleTable {
  struct alignas(cache_line_bytes) Slot {
    // The generation above, odd while the handle is valid, and the number of pins below.
    std::atomic<uint64_t> state{0};
    // The thread that first filled the slot counts its pins apart. See support/home_thread.h.
    std::atomic<ThreadId> home{nullptr};
    std::atomic<uint32_t> home_pins{0};
    Doorbell unpinned;
    std::unique_ptr<T> object;
  };

 public:
  using Handle = uint64_t;

  // Keeps the object alive: `remove` waits for it. It stays on its thread, unless it comes from for_any_thread().
  class Pin {
   public:
    Pin() = default;
    Pin(Pin&& other) noexcept : slot_(std::exchange(other.slot_, nullptr)), is_at_home_(other.is_at_home_) {}
    Pin& operator=(Pin&& other) noexcept {
      std::swap(slot_, other.slot_);
      std::swap(is_at_home_, other.is_at_home_);
      return *this;
    }
    [[gnu::always_inline]] ~Pin() {
      if (slot_ == nullptr) return;
      // Release: this user's work precedes the loads in remove().
      if (is_at_home_) [[likely]] {
        slot_->home_pins.store(slot_->home_pins.load(std::memory_order_relaxed) - 1, std::memory_order_release);
      } else {
        slot_->state.fetch_sub(1, std::memory_order_release);
      }
      slot_->unpinned.ring();
    }

    Pin for_any_thread() const {
      slot_->state.fetch_add(1, std::memory_order_relaxed);
      return Pin(slot_, false);
    }

    explicit operator bool() const { return slot_ != nullptr; }
    T* operator->() const { return slot_->object.get(); }
    T& operator*() const { return *slot_->object; }

   private:
    friend class HandleTable;
    Pin(Slot* slot, bool is_at_home) : slot_(slot), is_at_home_(is_at_home) {}

    Slot* slot_ = nullptr;
    bool is_at_home_ = false;
  };

  // Never destroyed, since a program may exit with handles alive.
  static HandleTable& instance() {
    static HandleTable* const table = [] {
      auto* made = new HandleTable;
      pthread_atfork(nullptr, nullptr, [] { instance().disown_all(); });
      return made;
    }();
    return *table;
  }

  Handle add(std::unique_ptr<T> object) {
    const std::lock_guard lock(mutex_);
    if (free_.empty()) grow();
    const uint32_t index = free_.back();
    free_.pop_back();
    Slot& slot = *find(index);
    slot.object = std::move(object);
    if (slot.home == nullptr) slot.home = offer_as_home();
    // Release: publishes the object to the acquire in pin_if().
    const uint64_t state = slot.state.fetch_add(one_generation, std::memory_order_release) + one_generation;
    return generation_of(state) | index;
  }

  // Empty where the handle is stale.
  [[gnu::always_inline]] Pin pin(Handle handle) {
    return (handle & one_generation) == 0 ? Pin() : pin_if(handle, ~(one_generation - 1));
  }
  // Whichever object is in the slot now. A handle's low bits are its slot, which is below 2^20.
  [[gnu::always_inline]] Pin pin_slot(uint32_t index) { return pin_if(one_generation | index, one_generation); }

  // Makes the handle stale, waits for its pins and returns the object. Null where it was stale already.
  std::unique_ptr<T> remove(Handle handle, void (*while_waiting)(T&) = nullptr) {
    Slot* slot = find(handle);
    if (slot == nullptr || (handle & one_generation) == 0) return nullptr;
    uint64_t state = slot->state.load(std::memory_order_relaxed);
    do {
      if (generation_of(state) != generation_of(handle)) return nullptr;
    } while (!slot->state.compare_exchange_weak(state, state + one_generation, std::memory_order_acquire));
    if (const ThreadId home = slot->home; home != nullptr && home != this_thread_id()) fence_home_threads();
    Stopwatch waited;
    slot->unpinned.wait_until([&] {
      // In this order, since a home pin may turn into another.
      if (slot->home_pins == 0 && static_cast<uint32_t>(slot->state) == 0) return true;
      advance_mpi();
      if (while_waiting != nullptr && waited.lap() > 20ms) while_waiting(*slot->object);
      return false;
    });
    const std::lock_guard lock(mutex_);
    free_.push_back(static_cast<uint32_t>(handle));
    return std::move(slot->object);
  }

 private:
  static constexpr uint64_t one_generation = uint64_t{1} << 32;
  static constexpr uint32_t block_slots = 256;
  static constexpr uint32_t max_blocks = 4096;

  static uint64_t generation_of(uint64_t word) { return word & ~(one_generation - 1); }

  // If the slot's state has these bits of the handle.
  [[gnu::always_inline]] Pin pin_if(Handle handle, uint64_t bits) {
    Slot* slot = find(handle);
    if (slot == nullptr) return {};
    // Relaxed: only the home thread finds itself here, and only it writes its count.
    Pin pin(slot, slot->home.load(std::memory_order_relaxed) == this_thread_id());
    if (pin.is_at_home_) [[likely]] {
      slot->home_pins.store(slot->home_pins.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
    } else {
      ++slot->state;
    }
    // Acquire: pairs with the release in add().
    return ((slot->state.load(std::memory_order_acquire) ^ handle) & bits) == 0 ? std::move(pin) : Pin();
  }

  Slot* find(Handle handle) const {
    const auto index = static_cast<uint32_t>(handle);
    if (index / block_slots >= max_blocks) return nullptr;
    // Acquire: pairs with the release in grow().
    Slot* block = blocks_[index / block_slots].load(std::memory_order_acquire);
    return block == nullptr ? nullptr : block + index % block_slots;
  }

  // In a forked child the objects' threads are gone and their peers belong to the parent, so every handle is stale.
  void disown_all() {
    for (uint32_t index = 0; index < block_count_ * block_slots; ++index) {
      std::atomic<uint64_t>& state = find(index)->state;
      if ((state.load(std::memory_order_relaxed) & one_generation) != 0) state += one_generation;
    }
  }

  // Blocks are never freed: a stale handle may be tried at any time, also while the process exits.
  void grow() {
    if (block_count_ == max_blocks) fail(TUTTI_ERROR_SYSTEM, "Too many handles are alive. Destroy some.");
    free_.reserve(size_t{block_count_ + 1} * block_slots);
    blocks_[block_count_].store(new Slot[block_slots], std::memory_order_release);
    for (uint32_t i = block_slots; i-- > 0;) free_.push_back(block_count_ * block_slots + i);
    ++block_count_;
  }

  std::array<std::atomic<Slot*>, max_blocks> blocks_{};
  std::mutex mutex_;
  uint32_t block_count_ = 0;
  std::vector<uint32_t> free_;
};

}  // namespace tutti
