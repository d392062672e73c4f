#include "link/shm/link.h"

#include <sys/uio.h>

#include <algorithm>

namespace tutti::shm {
namespace {

// Enough to keep both ends busy, and few enough to stay in cache.
constexpr uint32_t slots_in_flight = 8;
// Below these sizes the reply that an offer needs, and the system call, cost more than the copy that they save.
constexpr size_t least_region_bytes = 8 << 10;
constexpr size_t least_process_bytes = 64 << 10;
// Between two looks at the other links and at the group's health.
constexpr size_t most_bytes_at_once = 4 << 20;

// A link takes turns among so many slots, so the next one's state has long been left alone by its last reader.
constexpr uint32_t slots_in_turn = 2 * slots_in_flight;

int acquire_slot(Segment& segment, uint32_t first) {
  for (uint32_t tried = 0; tried < slot_count; ++tried) {
    const uint32_t index = (first + tried) % slot_count;
    std::atomic<uint32_t>& busy = segment.slot_states[index].busy;
    // Acquire: the last reader has finished; pairs with the release in consume_slot().
    if (busy.load(std::memory_order_relaxed) == 0 && busy.exchange(1, std::memory_order_acquire) == 0) {
      return static_cast<int>(index);
    }
  }
  return -1;
}

[[noreturn]] void fail_garbled(const Transfer& transfer) {
  fail(TUTTI_ERROR_INTERNAL, "the memory shared with rank {} was overwritten.", transfer.peer);
}

}  // namespace

bool read_process(pid_t pid, uint64_t address, void* out, size_t bytes) {
  const iovec local{out, bytes};
  const iovec remote{reinterpret_cast<void*>(address), bytes};  // NOLINT(performance-no-int-to-ptr)
  return process_vm_readv(pid, &local, 1, &remote, 1, 0) == static_cast<ssize_t>(bytes);
}

Progress ShmLink::send(Transfer& transfer) {
  if (!out_) [[unlikely]] {
    out_ = transport_.create_ring(neighbour_, channel_);
    if (!out_) return Progress::none;
  }
  if (offer_is_open_) return await_offer(transfer);

  Progress progress = Progress::none;
  for (uint32_t cells = 0; !transfer.all_moved(); ++cells) {
    // A receiver that keeps up would otherwise hold this thread until the end.
    if (cells == slots_in_flight) return progress;
    const size_t rest = transfer.bytes - transfer.moved;
    if (!has_room(rest <= inline_bytes ? cell_count : slots_in_flight)) return progress;
    Cell& cell = next_cell_out();
    if (rest > inline_bytes) offer_is_open_ = !transfer.begun && fill_offer(cell, transfer);
    // Cells alone carry a message when other groups hold every slot: groups never block each other.
    if (!offer_is_open_) {
      const std::byte* data = transfer.from + transfer.moved;
      const bool is_in_a_slot = rest > inline_bytes && fill_slot(cell, data, std::min(rest, slot_bytes));
      if (!is_in_a_slot) fill_inline(cell, data, std::min(rest, inline_bytes));
      transfer.pass(std::min(rest, is_in_a_slot ? slot_bytes : inline_bytes));
    }
    publish(cell, transfer.signature);
    if (offer_is_open_) return Progress::some;
    progress = Progress::some;
  }
  return Progress::done;
}

bool ShmLink::fill_offer(Cell& cell, const Transfer& transfer) {
  if (transfer.bytes < least_region_bytes) return false;
  if (const auto region = MemoryRegistry::instance().find(transfer.from, transfer.bytes); region && region->file >= 0) {
    transport_.export_region(neighbour_, *region);
    cell.carrier = Carrier::region;
    cell.reference = {static_cast<uint64_t>(transfer.from - region->data), transfer.bytes, region->id};
    return true;
  }
  // Two copies side by side take half the time of the kernel's one, which pins each page.
  if (transfer.is_lone_send) return false;
  // Relaxed: either value leads to a way that works.
  if (transfer.bytes < least_process_bytes || out_->ring().can_read_process.load(std::memory_order_relaxed) == 0) {
    return false;
  }
  cell.carrier = Carrier::process;
  cell.reference = {reinterpret_cast<uint64_t>(transfer.from), transfer.bytes, 0};
  return true;
}

bool ShmLink::fill_slot(Cell& cell, const std::byte* data, size_t bytes) {
  Segment& segment = out_->segment();
  const int index = acquire_slot(segment, next_slot_);
  if (index < 0) return false;
  next_slot_ = (static_cast<uint32_t>(index) + 1) % slots_in_turn;
  kernels::prefetch_to_write(&segment.slot_states[next_slot_]);
  writer_.write(segment.slots[static_cast<size_t>(index)].data(), data, bytes);
#ifdef __SANITIZE_THREAD__
  // The slot's next filling follows this one by way of the receiver's mapping, which the sanitizer cannot connect.
  segment.slot_states[static_cast<size_t>(index)].busy.store(1, std::memory_order_release);
#endif
  cell.carrier = Carrier::slot;
  cell.reference = {static_cast<uint64_t>(index), bytes, 0};
  return true;
}

bool ShmLink::send_in_a_slot(const Signature& signature, const std::byte* data, size_t bytes) {
  if (!out_ || !has_room(slots_in_flight) || !fill_slot(next_cell_out(), data, bytes)) return false;
  publish(next_cell_out(), signature);
  return true;
}

const std::byte* ShmLink::slot_of(const Cell& cell, size_t bytes) const {
  const Reference slot = cell.reference;
  const bool is_valid =
      cell.carrier == Carrier::slot && slot.where < slot_count && slot.bytes == bytes && bytes <= slot_bytes;
  return is_valid ? in_->segment().slots[slot.where].data() : nullptr;
}

void ShmLink::consume_slot() {
  const uint64_t index = in_->ring().at(first_position + consumed_).reference.where % slot_count;
  // The cell first: if this process ends now, the sender frees the slots of the cells that are left.
  free_cell();
  // Release: the reads precede the slot's next filling; pairs with the acquire in acquire_slot().
  in_->segment().slot_states[index].busy.store(0, std::memory_order_release);
  neighbour_.wake();
}

Progress ShmLink::await_offer(Transfer& transfer) {
  if (!has_room(1)) return Progress::none;
  offer_is_open_ = false;
  transfer.pass(transfer.bytes - std::min<size_t>(out_->ring().unread_bytes, transfer.bytes));
  return transfer.all_moved() ? Progress::done : Progress::some;
}

// Null until it has been filled.
const Cell* ShmLink::next_cell_in() {
  if (!in_) [[unlikely]]
    in_ = transport_.claim_ring(neighbour_, channel_);
  return poll(1);
}

bool ShmLink::peek(Signature& signature) {
  const Cell* cell = next_cell_in();
  if (cell != nullptr) signature = cell->signature;
  return cell != nullptr;
}

Progress ShmLink::receive(Transfer& transfer) {
  const Cell* next = next_cell_in();
  if (next == nullptr) return Progress::none;
  const Cell& cell = *next;
  if (cell.carrier == Carrier::cell) {
    const size_t bytes = cell.bytes;
    transfer.check(cell.signature, bytes);
    if (bytes > inline_bytes) fail_garbled(transfer);
    transfer.take(cell.payload.data(), bytes);
  } else if (cell.carrier == Carrier::slot) {
    const size_t bytes = cell.reference.bytes;
    transfer.check(cell.signature, bytes);
    const std::byte* data = slot_of(cell, bytes);
    if (data == nullptr) fail_garbled(transfer);
    transfer.take(data, bytes);
    consume_slot();
    return transfer.all_moved() ? Progress::done : Progress::some;
  } else if (const Reading reading = read_offer(cell, transfer); reading != Reading::finished) {
    return reading == Reading::waiting ? Progress::none : Progress::some;
  }
  consume();
  return transfer.all_moved() ? Progress::done : Progress::some;
}

ShmLink::Reading ShmLink::read_offer(const Cell& cell, Transfer& transfer) {
  const Reference offer = cell.reference;
  Ring& ring = in_->ring();
  transfer.check(cell.signature, offer.bytes - offer_bytes_read_);
  if (ring.withdrawn.load(std::memory_order_relaxed) != 0) return Reading::waiting;
  const size_t moved_before = transfer.moved;
  const Reading reading =
      cell.carrier == Carrier::region ? read_from_region(offer, transfer) : read_from_process(offer, transfer);
  offer_bytes_read_ += transfer.moved - moved_before;
  if (reading != Reading::finished) return reading;
  // A sender that gave up may have changed the buffer during the read, so the call must wait for the failure instead.
  // Release, as a read-modify-write: keeps the reads of the buffer before it; pairs with the exchange in abandon().
  if (ring.withdrawn.fetch_or(0, std::memory_order_acq_rel) != 0) return Reading::waiting;
  ring.unread_bytes = offer.bytes - offer_bytes_read_;
  offer_bytes_read_ = 0;
  return Reading::finished;
}

ShmLink::Reading ShmLink::read_from_process(const Reference& offer, Transfer& transfer) {
  const bool folds = transfer.fold.reduce != nullptr;
  BufferPool& pool = transport_.bounce_buffers();
  const size_t bytes = std::min(offer.bytes - offer_bytes_read_, folds ? pool.buffer_bytes() : most_bytes_at_once);
  // Out of place, a fold lands in its own result, which is then in cache.
  const BufferPool::Lease bounce = folds && transfer.from == transfer.to ? pool.borrow() : BufferPool::Lease();
  std::byte* landing = bounce ? bounce.get() : transfer.to + transfer.moved;
  if (!read_process(neighbour_.pid, offer.where + offer_bytes_read_, landing, bytes)) {
    // Some memory cannot be attached, such as what a driver has mapped. The sender sends the rest through slots.
    if (errno == EPERM) in_->ring().can_read_process.store(0, std::memory_order_relaxed);
    return Reading::finished;
  }
  if (folds) transfer.take(landing, bytes);
  if (!folds) transfer.pass(bytes);
  return offer_bytes_read_ + bytes == offer.bytes ? Reading::finished : Reading::partly;
}

ShmLink::Reading ShmLink::read_from_region(const Reference& offer, Transfer& transfer) {
  const std::shared_ptr<const Mapping> region = transport_.find_region(neighbour_, offer.region_id);
  if (!region) return Reading::waiting;
  if (offer.where > region->bytes() || offer.bytes > region->bytes() - offer.where) fail_garbled(transfer);
  const size_t bytes = std::min(offer.bytes - offer_bytes_read_, most_bytes_at_once);
  transfer.take(region->data() + offer.where + offer_bytes_read_, bytes);
  return offer_bytes_read_ + bytes == offer.bytes ? Reading::finished : Reading::partly;
}

void ShmLink::abandon(Transfer& transfer) noexcept {
  // Acquire: later writes to the buffer stay after it; pairs with the fetch_or in read_offer().
  if (transfer.is_send && offer_is_open_) out_->ring().withdrawn.exchange(1, std::memory_order_acq_rel);
}

}  // namespace tutti::shm
