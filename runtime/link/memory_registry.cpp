#include "link/memory_registry.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/sysinfo.h>

namespace tutti {
namespace {

// A memory file can be made at any size, and would run out only when its pages are touched.
void check_fits_machine(size_t bytes) {
  struct sysinfo machine {};
  if (sysinfo(&machine) != 0) return;
  const size_t total = (machine.totalram + machine.totalswap) * machine.mem_unit;
  if (bytes > total) fail(TUTTI_ERROR_SYSTEM, "Cannot allocate {} bytes: this host has {}.", bytes, total);
}

}  // namespace

MemoryRegistry& MemoryRegistry::instance() {
  // Never destroyed: contexts that the program did not finalize still use it while the process exits.
  static MemoryRegistry* const registry = [] {
    auto* made = new MemoryRegistry;
    pthread_atfork(nullptr, nullptr, [] { instance().leave_to_parent(); });
    return made;
  }();
  return *registry;
}

// In a forked child. Freeing then only unmaps, and new allocations get a file of their own.
void MemoryRegistry::leave_to_parent() {
  // The threads that may have held these do not exist here.
  std::construct_at(&mutex_);
  std::construct_at(&observers_mutex_);
  observers_.clear();
  for (auto& [data, entry] : entries_) entry.region.file = -1;
  file_ = {};
  allocation_count_ = 0;
}

void* MemoryRegistry::allocate(size_t bytes) {
  check_fits_machine(bytes);
  const size_t rounded = (bytes + page_bytes() - 1) / page_bytes() * page_bytes();
  const std::unique_lock lock(mutex_);
  if (!file_) {
    file_ = create_memory_file("tutti-memory", 0);
    file_bytes_ = 0;
  }
  resize_memory_file(file_, file_bytes_ + rounded);
  Mapping mapping = Mapping::shared(file_, file_bytes_, rounded, Mapping::Access::read_write);
  const Region region{new_id(), mapping.data(), rounded, file_.get(), file_bytes_};
  entries_.insert_or_assign(region.data, Entry{region, std::move(mapping)});
  file_bytes_ += rounded;
  ++allocation_count_;
  count_.store(entries_.size(), std::memory_order_relaxed);
  return region.data;
}

void MemoryRegistry::add(void* memory, size_t bytes) {
  auto* data = static_cast<std::byte*>(memory);
  const std::unique_lock lock(mutex_);
  if (const auto after = entries_.lower_bound(data + bytes); after != entries_.begin()) {
    const Region& before = std::prev(after)->second.region;
    if (before.data + before.bytes > data) {
      fail(TUTTI_ERROR_ARGUMENT, "The {} bytes at {} overlap the {} bytes at {}, which are already registered.", bytes,
           memory, before.bytes, static_cast<void*>(before.data));
    }
  }
  entries_.emplace(data, Entry{{new_id(), data, bytes}, {}});
  count_.store(entries_.size(), std::memory_order_relaxed);
}

std::optional<Region> MemoryRegistry::search(const void* data, size_t bytes) const {
  const auto* first = static_cast<const std::byte*>(data);
  const std::shared_lock lock(mutex_);
  const auto after = entries_.upper_bound(first);
  if (after == entries_.begin()) return {};
  const Region& region = std::prev(after)->second.region;
  return first + bytes <= region.data + region.bytes ? std::optional(region) : std::nullopt;
}

void MemoryRegistry::remove(void* memory, bool allocated) {
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(static_cast<std::byte*>(memory));
  if (found == entries_.end() || static_cast<bool>(found->second.allocation) != allocated) {
    fail(TUTTI_ERROR_ARGUMENT, "{} did not come from {}, or was already released.", memory,
         allocated ? "tutti_mem_alloc" : "tutti_mem_register");
  }
  const Entry entry = std::move(entries_.extract(found).mapped());
  count_.store(entries_.size(), std::memory_order_relaxed);
  lock.unlock();
  announce_end(entry.region.id);
  if (entry.region.file < 0) return;
  lock.lock();
  // Frees the pages at once, whether or not peers have unmapped them yet.
  fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(entry.region.file_offset),
            static_cast<off_t>(entry.region.bytes));
  if (--allocation_count_ == 0) file_ = {};
}

void MemoryRegistry::announce_end(uint64_t region_id) {
  const std::lock_guard lock(observers_mutex_);
  for (Observer* observer : observers_) {
    try {
      observer->forget(region_id);
    } catch (const std::bad_alloc&) {
      // A peer then keeps a mapping that nothing refers to again. Destructors call this, so it must not throw.
    }
  }
}

void MemoryRegistry::subscribe(Observer& observer) {
  const std::lock_guard lock(observers_mutex_);
  observers_.push_back(&observer);
}

void MemoryRegistry::unsubscribe(Observer& observer) {
  const std::lock_guard lock(observers_mutex_);
  std::erase(observers_, &observer);
}

}  // namespace tutti
