// Host memory that is known to stay mapped: what tutti_mem_alloc gave out, and what the program registered. Only such
// memory may stay registered with an adapter or mapped by a peer. One registry serves the process; any thread may call.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <vector>

#include "support/mapping.h"

namespace tutti {

struct Region {
  uint64_t id = 0;  // Never reused.
  std::byte* data = nullptr;
  size_t bytes = 0;
  int file = -1;  // The memory file that backs an allocation; valid while the region is.
  size_t file_offset = 0;
};

class MemoryRegistry {
 public:
  class Observer {
   public:
    // The region is about to go.
    virtual void forget(uint64_t region_id) = 0;

    virtual ~Observer() = default;
  };

  static MemoryRegistry& instance();

  void* allocate(size_t bytes);
  void free(void* memory) { remove(memory, true); }
  void add(void* memory, size_t bytes);
  void deregister(void* memory) { remove(memory, false); }

  // The region that holds all of these bytes.
  std::optional<Region> find(const void* data, size_t bytes) const {
    // Relaxed: a region that matters to the caller was added before the call.
    return count_.load(std::memory_order_relaxed) == 0 ? std::nullopt : search(data, bytes);
  }

  // For regions of GPU memory, which are kept elsewhere.
  uint64_t new_id() { return ++last_id_; }
  void announce_end(uint64_t region_id);

  void subscribe(Observer& observer);
  void unsubscribe(Observer& observer);

 private:
  struct Entry {
    Region region;
    Mapping allocation;
  };

  std::optional<Region> search(const void* data, size_t bytes) const;
  void remove(void* memory, bool allocated);
  void leave_to_parent();

  mutable std::shared_mutex mutex_;
  std::map<const std::byte*, Entry> entries_;
  std::atomic<size_t> count_{0};
  std::atomic<uint64_t> last_id_{0};
  // All allocations share one file, so that they do not use up descriptors.
  Descriptor file_;
  size_t file_bytes_ = 0;
  size_t allocation_count_ = 0;

  std::mutex observers_mutex_;
  std::vector<Observer*> observers_;
};

}  // namespace tutti
