#include "engine/device_exchange.h"

#include <algorithm>

#include "engine/driver.h"

namespace tutti {
namespace {

constexpr size_t slots_per_route = 2;
constexpr size_t longest_slice_bytes = size_t{256} << 10;
// A slice starts up to this far into its slot, to be aligned like the device buffer. Kernels then move whole packs.
constexpr size_t slot_padding = cache_line_bytes;

// Both ends must cut alike, and neither knows how many routes the other has, so this leaves room for the most.
size_t slice_bytes_for(int group_size) {
  const size_t most_slots = 2 * slots_per_route * static_cast<size_t>(std::max(group_size - 1, 1));
  const size_t slot_bytes = (device::StageQueue::staging_bytes / most_slots) & ~(cache_line_bytes - 1);
  return std::clamp(slot_bytes, 2 * slot_padding, longest_slice_bytes + slot_padding) - slot_padding;
}

std::pair<int, bool> route_of(const DeviceMessage* message) { return {message->peer, message->is_send}; }

}  // namespace

void take_turns(DeviceMessage& message, int group_size) {
  // Even an empty message has a slice, which carries its signature.
  const size_t slices = message.bytes == 0 ? 1 : (message.bytes - 1) / slice_bytes_for(group_size) + 1;
  // Relaxed: `finished` orders the work on the link.
  message.first_turn = (message.is_send ? message.link->sends : message.link->receives)
                           .issued.fetch_add(slices, std::memory_order_relaxed);
}

DeviceExchange::DeviceExchange(Communicator& communicator, device::StageQueue& stages,
                               const device::Arithmetic& arithmetic)
    : communicator_(communicator),
      stages_(stages),
      arithmetic_(arithmetic),
      slice_bytes_(slice_bytes_for(communicator.group().size())) {}

void DeviceExchange::run(std::span<const DeviceMessage> messages) {
  lay_out_routes(messages);
  Waiter waiter(communicator_, Runner::helper);
  device::Backoff backoff;
  for (;;) {
    // Looked at before the sweep, so that a stage which ends during it is never taken for a silent peer.
    const bool gpu_was_idle = stages_.is_idle();
    bool progressed = false;
    for (size_t slot = 0; slot < slots_.size(); ++slot) progressed |= advance(slot);
    communicator_.group().check();
    if (progressed) {
      waiter.note_progress();
      backoff.note_progress();
    } else if (std::all_of(transfers_.begin(), transfers_.end(), [](const Transfer& t) { return t.done; })) {
      return;
    } else if (gpu_was_idle) {
      waiter.pause(transfers_);
    } else {
      stages_.pause(backoff);
    }
  }
}

void DeviceExchange::give_up(const Signature& call) { Driver(communicator_, Runner::helper).give_up(call, transfers_); }

void DeviceExchange::lay_out_routes(std::span<const DeviceMessage> messages) {
  by_route_.clear();
  for (const DeviceMessage& message : messages) by_route_.push_back(&message);
  std::sort(by_route_.begin(), by_route_.end(), [](const DeviceMessage* a, const DeviceMessage* b) {
    return std::pair(route_of(a), a->first_turn) < std::pair(route_of(b), b->first_turn);
  });
  routes_.clear();
  for (auto first = by_route_.begin(); first != by_route_.end();) {
    const auto end =
        std::find_if(first, by_route_.end(), [&](auto* next) { return route_of(next) != route_of(*first); });
    routes_.push_back({{first, end}});
    first = end;
  }
  const size_t slot_count = routes_.size() * slots_per_route;
  if (slot_count * (slice_bytes_ + slot_padding) > device::StageQueue::staging_bytes) {
    fail(TUTTI_ERROR_DEVICE, "{} messages at once do not fit a GPU stream's staging memory. Use a smaller group.",
         routes_.size());
  }
  slots_.assign(slot_count, {});
  transfers_.assign(slot_count, {.done = true});
}

bool DeviceExchange::advance(size_t slot_index) {
  Slot& slot = slots_[slot_index];
  Transfer& transfer = transfers_[slot_index];
  if (transfer.done) {
    Route& route = routes_[slot_index / slots_per_route];
    if (route.waiting.empty()) return false;
    load_slice(route, slot_index);
    return true;
  }
  // A send waits here until it is packed, and a receive until the slot's last slice is unpacked.
  if (!stages_.has_finished(slot.stage)) return false;
  const Progress progress = tutti::advance(transfer);
  if (progress == Progress::done && !transfer.is_send && transfer.bytes != 0) unpack(slot, transfer.bytes);
  return progress != Progress::none;
}

void DeviceExchange::load_slice(Route& route, size_t slot_index) {
  const DeviceMessage& message = *route.waiting.front();
  const size_t slice = route.next_slice++;
  Slot& slot = slots_[slot_index];
  slot.message = &message;
  slot.offset = slice * slice_bytes_;
  slot.staging_offset = slot_index * (slice_bytes_ + slot_padding) +
                        reinterpret_cast<uintptr_t>(message.is_send ? message.from : message.to) % slot_padding;
  const size_t bytes = std::min(slice_bytes_, message.bytes - slot.offset);
  if (slot.offset + bytes == message.bytes) route = {route.waiting.subspan(1)};

  std::byte* staged = stages_.staging_for_host() + slot.staging_offset;
  transfers_[slot_index] = {
      .link = message.link,
      .turn = message.first_turn + slice,
      .signature = message.signature,
      .from = message.is_send ? staged : nullptr,
      .to = message.is_send ? nullptr : staged,
      .bytes = bytes,
      .peer = message.peer,
      .is_send = message.is_send,
  };
  if (message.is_send && bytes != 0) {
    slot.stage = stages_.copy(stages_.staging_for_device() + slot.staging_offset, message.from + slot.offset, bytes);
  }
}

void DeviceExchange::unpack(Slot& slot, size_t bytes) {
  const DeviceMessage& message = *slot.message;
  const std::byte* staged = stages_.staging_for_device() + slot.staging_offset;
  if (message.own_terms == 0) {
    slot.stage = stages_.copy(message.to + slot.offset, staged, bytes);
    return;
  }
  const device::Operand operands[] = {{message.from + slot.offset, message.own_terms}, {staged, message.peer_terms}};
  slot.stage = stages_.reduce(arithmetic_, message.to + slot.offset, operands, bytes / type_bytes(arithmetic_.type));
}

}  // namespace tutti
