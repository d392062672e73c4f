#include "emulated_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>

namespace tutti::emulated {
namespace {

struct Range {
  std::byte* backing;
  size_t bytes;
  bool owns_backing;
};

using Ranges = std::map<const void*, Range>;
std::mutex mutex;
Ranges ranges;

[[noreturn]] void fault(const char* what, const void* address, size_t bytes) {
  std::fprintf(stderr, "Emulated device: %s (%zu bytes at %p)\n", what, bytes, address);
  std::abort();
}

void* map_pages(size_t bytes, int rights) {
  void* pages = mmap(nullptr, bytes, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) fault("out of memory", nullptr, bytes);
  return pages;
}

void* add(void* backing, size_t bytes, bool owns_backing) {
  // The spare byte keeps the end of one range from being the start of another.
  void* address = map_pages(bytes + 1, PROT_NONE);
  const std::lock_guard lock(mutex);
  ranges[address] = {static_cast<std::byte*>(backing), bytes, owns_backing};
  return address;
}

void remove(Ranges::iterator entry) {
  if (entry == ranges.end()) fault("freeing what was not allocated", nullptr, 0);
  const auto& [address, range] = *entry;
  if (range.owns_backing) munmap(range.backing, range.bytes);
  munmap(const_cast<void*>(address), range.bytes + 1);
  ranges.erase(entry);
}

void* find(const void* address, size_t bytes) {
  const std::lock_guard lock(mutex);
  const auto after = ranges.upper_bound(address);
  if (after == ranges.begin()) return nullptr;
  const auto& [first, range] = *std::prev(after);
  const size_t offset = reinterpret_cast<size_t>(address) - reinterpret_cast<size_t>(first);
  return offset + bytes <= range.bytes ? range.backing + offset : nullptr;
}

}  // namespace

void* allocate(size_t bytes) { return add(map_pages(bytes, PROT_READ | PROT_WRITE), bytes, true); }
void* map_host(void* host, size_t bytes) { return add(host, bytes, false); }

void release(void* address) {
  const std::lock_guard lock(mutex);
  remove(ranges.find(address));
}

void unmap_host(void* host) {
  const std::lock_guard lock(mutex);
  remove(std::find_if(ranges.begin(), ranges.end(), [&](const auto& entry) { return entry.second.backing == host; }));
}

bool is_mapped(const void* address) { return find(address, 1) != nullptr; }

void* translate(const void* address, size_t bytes) {
  void* backing = find(address, bytes);
  if (backing == nullptr) fault("illegal address", address, bytes);
  return backing;
}

}  // namespace tutti::emulated
