#include "engine/gpu/group_memory.h"

#include <bit>
#include <cstring>

#include "device/pinned_words.h"

namespace tutti {

using namespace kernels::gpu;

namespace {

// A slice of this length takes a block twice as long as its fence and flag do.
constexpr size_t longest_slot_bytes = 128 << 10;
// Beyond 9 members on a host, slots shrink to stay within this.
constexpr size_t bytes_for_slots = size_t{96} << 20;

size_t page_bytes_for(size_t ranks) { return sizeof(StatusPage) + ranks * sizeof(PeerPage); }

}  // namespace

Inboxes::Inboxes(size_t members, bool has_arena) {
  if (members < 2) return;
  const size_t queues = (members - 1) * channel_count;
  arena_offset = (queues * sizeof(Queue) + alignof(Arena) - 1) / alignof(Arena) * alignof(Arena);
  cleared_bytes = arena_offset + (has_arena ? offsetof(Arena, staging) : 0);
  layout.slots_offset = arena_offset + (has_arena ? sizeof(Arena) : 0);
  layout.slot_bytes = static_cast<uint32_t>(
      std::clamp<size_t>(std::bit_floor(bytes_for_slots / queues / queue_slots), 2 * short_slice_bytes, longest_slot_bytes));
  bytes = layout.slots_offset + queues * queue_slots * layout.slot_bytes;
}

size_t ledger_bytes(size_t ranks) { return sizeof(Ledger) + 2 * ranks * sizeof(Turnstile); }

GroupMemory::GroupMemory(const device::Device& own_device, int rank, int size, const Inboxes& own_inboxes)
    : device(own_device),
      inboxes(own_inboxes),
      page_(device, page_bytes_for(size)),
      ledger_(device, ledger_bytes(size), device::DeviceMemory::Use::own),
      view_{reinterpret_cast<StatusPage*>(page_.for_device()), reinterpret_cast<Ledger*>(ledger_.data()),
            static_cast<uint32_t>(rank), static_cast<uint32_t>(size)},
      order_(device.create_order()) {
  std::memset(page_.for_host(), 0, page_bytes_for(size));
  device.clear(ledger_.data(), ledger_bytes(size));
  if (inboxes.bytes != 0)
    device.clear(shared_.emplace(device, inboxes.bytes, device::DeviceMemory::Use::polled).data(), inboxes.cleared_bytes);
  tally_->status_ = &status();
}

GroupMemory::~GroupMemory() {
  const std::lock_guard lock(tally_->mutex_);
  tally_->last_ = device::read(std::exchange(tally_->status_, nullptr)->abandonment);
}

uint64_t GroupMemory::Tally::abandonment() const {
  const std::lock_guard lock(mutex_);
  return status_ != nullptr ? device::read(status_->abandonment) : last_;
}

bool GroupMemory::Tally::is_final() const {
  const std::lock_guard lock(mutex_);
  return status_ == nullptr;
}

}  // namespace tutti
