#include "emulated_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

namespace tutti::emulated {
namespace {

// Drivers reserve addresses in such stretches, and the check for GPU pointers in host calls counts on it.
constexpr size_t stretch_bytes = size_t{2} << 20;

// Never freed, since a graph's registration may end after the memory has.
test::MemoryUse* new_use() {
  static std::mutex mutex;
  static auto* const uses = new std::deque<test::MemoryUse>;
  const std::lock_guard lock(mutex);
  return &uses->emplace_back();
}

struct Range {
  std::byte* address;
  size_t bytes;
  std::byte* backing;
  int gpu = any_gpu;
  int file = -1;  // Of an allocation.
  bool is_attachment = false;
  bool owns_backing = false;
  uint64_t id = 0;
  test::MemoryUse* use = new_use();
  void* reservation = nullptr;

  bool holds(const void* first, size_t length) const {
    return first >= address && static_cast<const std::byte*>(first) + length <= address + bytes;
  }
};

struct Shared {
  pid_t pid;
  int file;
  int gpu;
  const void* address;
  size_t bytes;
  uint64_t id;
};

struct Space {
  // Readers share it, so that it does not order kernels for ThreadSanitizer.
  std::shared_mutex mutex;
  std::map<const void*, Range> ranges;
  uint64_t last_id = 0;
};
Space& space = *new Space;

size_t reserved_bytes(size_t bytes) { return bytes + 2 * stretch_bytes; }

std::byte* map_file(int file, size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (pages == MAP_FAILED) fault("out of memory", nullptr, bytes);
  return static_cast<std::byte*>(pages);
}

void* add(Range range) {
  range.reservation =
      mmap(nullptr, reserved_bytes(range.bytes), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (range.reservation == MAP_FAILED) fault("out of addresses", nullptr, range.bytes);
  range.address =
      static_cast<std::byte*>(range.reservation) + (0 - reinterpret_cast<size_t>(range.reservation)) % stretch_bytes;
  const std::unique_lock lock(space.mutex);
  range.id = ++space.last_id;
  return space.ranges.emplace(range.address, range).first->second.address;
}

std::optional<Range> find(const void* address, size_t bytes) {
  const std::shared_lock lock(space.mutex);
  const auto after = space.ranges.upper_bound(address);
  if (after == space.ranges.begin() || !std::prev(after)->second.holds(address, bytes)) return std::nullopt;
  return std::prev(after)->second;
}

Range range_for(int gpu, const void* address, size_t bytes) {
  const std::optional<Range> range = find(address, bytes);
  if (!range) fault("illegal address", address, bytes);
  if (gpu != any_gpu && range->gpu != any_gpu && range->gpu != gpu) fault("another GPU's address", address, bytes);
  return *range;
}

}  // namespace

void fault(const char* what, const void* address, size_t bytes) {
  std::fprintf(stderr, "Emulated device: %s (%zu bytes at %p)\n", what, bytes, address);
  std::abort();
}

void* allocate(int gpu, size_t bytes) {
  const int file = memfd_create("emulated-gpu", MFD_CLOEXEC);
  if (file < 0 || ftruncate(file, static_cast<off_t>(bytes)) != 0) fault("out of memory", nullptr, bytes);
  return add({.bytes = bytes, .backing = map_file(file, bytes), .gpu = gpu, .file = file, .owns_backing = true});
}

void* map_host(void* host, size_t bytes) { return add({.bytes = bytes, .backing = static_cast<std::byte*>(host)}); }

void release(void* address) {
  const std::unique_lock lock(space.mutex);
  const auto node = space.ranges.extract(address);
  if (!node) fault("freeing what was not allocated", address);
  const Range& range = node.mapped();
  if (range.is_attachment) --range.use->attachments;
  if (range.owns_backing) munmap(range.backing, range.bytes);
  if (range.file >= 0) close(range.file);
  munmap(range.reservation, reserved_bytes(range.bytes));
}

device::Allocation locate(const void* address) {
  using Kind = device::Allocation::Kind;
  const std::optional<Range> range = find(address, 1);
  if (!range || range->gpu == any_gpu) return {range ? Kind::mapped : Kind::foreign};
  return {Kind::device, range->gpu, range->address, range->bytes, range->id};
}

device::Share share(const device::Allocation& allocation) {
  const Range range = range_for(any_gpu, allocation.base, allocation.bytes);
  const Shared shared{getpid(), range.file, range.gpu, range.address, range.bytes, range.id};
  device::Share share{};
  std::memcpy(share.data(), &shared, sizeof shared);
  return share;
}

// An attachment always has an address of its own, so that one rank's address is of no use to another.
void* attach(int gpu, const device::Share& share) {
  Shared shared{};
  std::memcpy(&shared, share.data(), sizeof shared);
  if (gpu != shared.gpu && (gpu == test::gpu_without_links || shared.gpu == test::gpu_without_links)) return nullptr;
  Range range{.bytes = shared.bytes, .gpu = gpu, .is_attachment = true};
  if (shared.pid == getpid()) {
    const std::optional<Range> owner = find(shared.address, shared.bytes);
    if (!owner || owner->id != shared.id) return nullptr;
    range.backing = owner->backing;
    range.use = owner->use;
  } else {
    const int file =
        open(("/proc/" + std::to_string(shared.pid) + "/fd/" + std::to_string(shared.file)).c_str(), O_RDWR);
    if (file < 0) return nullptr;
    range.backing = map_file(file, shared.bytes);
    range.owns_backing = true;
    close(file);
  }
  ++range.use->attachments;
  return add(range);
}

void* translate(int gpu, const void* address, size_t bytes) {
  const Range range = range_for(gpu, address, bytes);
  return range.backing + (static_cast<const std::byte*>(address) - range.address);
}

void* reach(int gpu, const void* address, size_t bytes) {
  if (address == nullptr || bytes == 0) return nullptr;
  struct Known {
    const std::byte* address;
    size_t bytes;
    std::byte* backing;
  };
  thread_local std::vector<Known> cache;
  const auto* first = static_cast<const std::byte*>(address);
  for (const Known& known : cache) {
    if (first >= known.address && first + bytes <= known.address + known.bytes)
      return known.backing + (first - known.address);
  }
  const Range range = range_for(gpu, address, bytes);
  // Relaxed, so that it does not order kernels for ThreadSanitizer.
  if (range.is_attachment) range.use->peer_accesses.fetch_add(1, std::memory_order_relaxed);
  cache.push_back({range.address, range.bytes, range.backing});
  return range.backing + (first - range.address);
}

test::MemoryUse& use_of(const void* address) { return *range_for(any_gpu, address, 1).use; }

}  // namespace tutti::emulated
