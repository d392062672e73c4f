#include "emulated_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <utility>

#include "emulated_pages.h"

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
  Sharing sharing = Sharing::none;
  bool is_attachment = false;
  std::shared_ptr<Pages> decoy;  // What a broken link leads to.
  uint64_t id = 0;
  test::MemoryUse* use = nullptr;
  void* reservation = nullptr;

  bool holds(const void* first, size_t length) const {
    return first >= address && static_cast<const std::byte*>(first) + length <= address + bytes;
  }
};

// Apart from the range, since copying it would order kernels for ThreadSanitizer.
struct Mapping {
  Range range;
  std::shared_ptr<Pages> pages;
};

struct Shared {
  Pages::Place place;
  int gpu;
  Sharing sharing;
  test::MemoryUse* use;
};
static_assert(sizeof(Shared) <= sizeof(device::Share));

struct Space {
  // Readers share it, so that it does not order kernels for ThreadSanitizer.
  std::shared_mutex mutex;
  std::map<const void*, Mapping> mappings;
  uint64_t last_id = 0;
};
Space& space = *new Space;

size_t reserved_bytes(size_t bytes) { return bytes + 2 * stretch_bytes; }

void* add(Range range, std::shared_ptr<Pages> pages) {
  range.reservation =
      mmap(nullptr, reserved_bytes(range.bytes), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (range.reservation == MAP_FAILED) fault("out of addresses", nullptr, range.bytes);
  range.address =
      static_cast<std::byte*>(range.reservation) + (0 - reinterpret_cast<size_t>(range.reservation)) % stretch_bytes;
  if (pages) range.backing = (range.decoy ? range.decoy : pages)->data();
  if (range.use == nullptr) range.use = new_use();
  const std::unique_lock lock(space.mutex);
  if (range.is_attachment) ++range.use->attachments;
  range.id = ++space.last_id;
  space.mappings.emplace(range.address, Mapping{range, std::move(pages)});
  return range.address;
}

Mapping remove(void* address, bool is_attachment) {
  const std::unique_lock lock(space.mutex);
  const auto node = space.mappings.extract(address);
  if (!node || node.mapped().range.is_attachment != is_attachment)
    fault(is_attachment ? "detaching what was not attached" : "freeing what was not allocated", address);
  KernelView::unmappings.fetch_add(1, std::memory_order_relaxed);
  munmap(node.mapped().range.reservation, reserved_bytes(node.mapped().range.bytes));
  return node.mapped();
}

std::optional<Range> find(const void* address, size_t bytes) {
  const std::shared_lock lock(space.mutex);
  const auto after = space.mappings.upper_bound(address);
  if (after == space.mappings.begin() || !std::prev(after)->second.range.holds(address, bytes)) return std::nullopt;
  return std::prev(after)->second.range;
}

Range range_for(int gpu, const void* address, size_t bytes) {
  const std::optional<Range> range = find(address, bytes);
  if (!range) fault("illegal address", address, bytes);
  if (gpu != any_gpu && range->gpu != any_gpu && range->gpu != gpu) fault("another GPU's address", address, bytes);
  return *range;
}

std::shared_ptr<Pages> open_by_handle(const Pages::Place& place) {
  const int descriptor = Pages::open_descriptor(place);
  if (descriptor < 0) return nullptr;
  auto pages = Pages::open(place, descriptor);
  close(descriptor);
  return pages->is_freed() ? nullptr : pages;
}

}  // namespace

void* allocate(int gpu, size_t bytes, Sharing sharing) {
  return add({.bytes = bytes, .gpu = gpu, .sharing = sharing},
             sharing == Sharing::none ? Pages::make_private(bytes) : Pages::make_sharable(bytes));
}

void* map_host(void* host, size_t bytes) {
  return add({.bytes = bytes, .backing = static_cast<std::byte*>(host)}, nullptr);
}

void release(void* address) {
  const auto [range, pages] = remove(address, false);
  if (range.sharing == Sharing::by_handle && pages->is_attached())
    fault("freeing memory that is still attached", address, range.bytes);
  if (pages) pages->note_freed();
}

device::Allocation locate(const void* address) {
  using Kind = device::Allocation::Kind;
  const std::optional<Range> range = find(address, 1);
  if (!range || range->gpu == any_gpu) return {range ? Kind::mapped : Kind::foreign};
  return {Kind::device, range->gpu, range->address, range->bytes, range->id, range->sharing == Sharing::by_descriptor};
}

const char* share(const device::Allocation& allocation, device::Share* out, int* descriptor) {
  *descriptor = -1;
  const std::shared_lock lock(space.mutex);
  const auto found = space.mappings.find(allocation.base);
  if (found == space.mappings.end()) fault("sharing what was not allocated", allocation.base);
  const auto& [range, pages] = found->second;
  if (range.sharing == Sharing::none || range.is_attachment) return "this memory cannot be shared";
  const Shared shared{pages->place(), range.gpu, range.sharing, range.use};
  *out = {};
  std::memcpy(out->data(), &shared, sizeof shared);
  if (range.sharing == Sharing::by_handle) return nullptr;
  return (*descriptor = Pages::open_descriptor(shared.place)) < 0 ? "there are too many open files" : nullptr;
}

// An attachment always has an address of its own, so that one rank's address is of no use to another.
const char* attach(int gpu, const device::Share& share, int descriptor, void** out) {
  Shared shared{};
  std::memcpy(&shared, share.data(), sizeof shared);
  const auto crosses = [&](int special) { return gpu != shared.gpu && (gpu == special || shared.gpu == special); };
  if (crosses(test::gpu_without_links)) return "the GPUs have no link";
  const bool is_virtual = shared.sharing == Sharing::by_descriptor;
  if (is_virtual && !Pages::is_descriptor_of(shared.place, descriptor)) fault("the descriptor is not the share's");
  auto pages = is_virtual ? Pages::open(shared.place, descriptor) : open_by_handle(shared.place);
  if (!pages) return "the memory has been freed";
  if (!is_virtual) pages->note_attachment(true);
  Range range{.bytes = shared.place.bytes, .gpu = gpu, .sharing = shared.sharing, .is_attachment = true};
  if (shared.place.pid == getpid()) range.use = shared.use;
  if (crosses(test::gpu_with_broken_links)) range.decoy = Pages::make_private(range.bytes);
  *out = add(range, std::move(pages));
  return nullptr;
}

void detach(void* view) {
  const auto [range, pages] = remove(view, true);
  --range.use->attachments;
  if (range.sharing == Sharing::by_handle) pages->note_attachment(false);
}

void* translate(int gpu, const void* address, size_t bytes) {
  const Range range = range_for(gpu, address, bytes);
  return range.backing + (static_cast<const std::byte*>(address) - range.address);
}

bool is_behind_broken_link(const void* address) {
  const std::optional<Range> range = find(address, 1);
  return range && range->decoy;
}

test::MemoryUse& use_of(const void* address) { return *range_for(any_gpu, address, 1).use; }

void while_nothing_is_unmapped(const std::function<void(uint64_t)>& call) {
  const std::shared_lock lock(space.mutex);
  call(KernelView::unmappings.load(std::memory_order_relaxed));
}

void KernelView::drop_unmapped() {
  seen_unmappings_ = unmappings.load(std::memory_order_relaxed);
  std::erase_if(mapped_, [&](const Known& known) {
    const std::optional<Range> range = find(known.address, known.bytes);
    if (range && range->id == known.id) return false;
    unmapped_.push_back(known);
    return true;
  });
}

void* KernelView::reach(const void* address, size_t bytes) {
  if (address == nullptr || bytes == 0) return nullptr;
  if (unmappings.load(std::memory_order_relaxed) != seen_unmappings_) drop_unmapped();
  const auto* first = static_cast<const std::byte*>(address);
  for (const Known& known : mapped_) {
    if (first >= known.address && first + bytes <= known.address + known.bytes)
      return known.backing + (first - known.address);
  }
  const Range range = range_for(gpu_, address, bytes);
  // Relaxed, so that it does not order kernels for ThreadSanitizer.
  if (range.is_attachment) range.use->peer_accesses.fetch_add(1, std::memory_order_relaxed);
  mapped_.push_back(
      {range.address, range.bytes, range.backing, range.id, range.decoy ? Place::behind_broken_link : Place::device});
  return range.backing + (first - range.address);
}

}  // namespace tutti::emulated
