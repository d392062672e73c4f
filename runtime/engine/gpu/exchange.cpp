#include "engine/gpu/exchange.h"

#include <algorithm>

#include "engine/gpu/blocking.h"
#include "engine/gpu/rank_gpu.h"

namespace tutti {
namespace {

constexpr size_t slots_per_route = 2;
constexpr size_t longest_slice_bytes = size_t{512} << 10;
// Below this, the reply that a direct read needs costs more than staging does.
constexpr size_t least_direct_bytes = 8 << 10;
// Ending a kernel and starting the next takes several microseconds, so shorter waits are not worth a launch.
constexpr Duration wait_worth_a_launch = 50us;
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

void take_positions(DeviceMessage& message, int group_size) {
  // Even an empty message has a slice, which carries its signature.
  const size_t slices = message.bytes == 0 ? 1 : (message.bytes - 1) / slice_bytes_for(group_size) + 1;
  // Relaxed: `finished` orders the work on the link.
  message.position = (message.is_send ? message.link->sends : message.link->receives)
                         .issued.fetch_add(slices, std::memory_order_relaxed);
}

DeviceExchange::DeviceExchange(Communicator& communicator, const Workplace& place, const device::Arithmetic& arithmetic)
    : communicator_(communicator),
      stages_(place.stages),
      buffers_(place.buffers),
      arithmetic_(arithmetic),
      slice_bytes_(slice_bytes_for(communicator.group().size())) {}

void DeviceExchange::run(std::span<const DeviceMessage> messages) {
  stages_.check();
  lay_out_routes(messages);
  TransferWaiter waiter(communicator_.monitor(), Runner::helper);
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
      if (backoff.waited() >= wait_worth_a_launch) stages_.park();
      stages_.check();
      waiter.pause(transfers_);
    } else {
      stages_.pause(backoff);
    }
  }
}

void DeviceExchange::give_up(const Signature& call) { give_up_now(communicator_.monitor(), call, transfers_); }

void DeviceExchange::lay_out_routes(std::span<const DeviceMessage> messages) {
  by_route_.clear();
  for (const DeviceMessage& message : messages) by_route_.push_back(&message);
  std::sort(by_route_.begin(), by_route_.end(), [](const DeviceMessage* a, const DeviceMessage* b) {
    return std::pair(route_of(a), a->position) < std::pair(route_of(b), b->position);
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
  // A send waits here until it is packed, and a receive until the slot's last slice is unpacked or its view is read.
  if (!stages_.has_finished(slot.stage)) return false;
  slot.side.has_read_view = slot.is_reading_view;
  const Progress progress = tutti::advance(transfer);
  if (!transfer.is_send && slot.side.view != 0) {
    if (!slot.is_reading_view) read_view(slot, transfer);
  } else if (const size_t landed = slot.side.landed_bytes;
             transfer.done && !transfer.is_send && landed < transfer.bytes) {
    unpack(slot, landed, stages_.staging_for_device() + slot.staging_offset + landed, transfer.bytes - landed);
  }
  if (transfer.done && slot.is_whole) pass_other_slices(slot_index);
  return progress != Progress::none;
}

void DeviceExchange::load_slice(Route& route, size_t slot_index) {
  const DeviceMessage& message = *route.waiting.front();
  const size_t slice = route.next_slice++;
  Slot& slot = slots_[slot_index];
  slot = {.message = &message,
          .offset = slice * slice_bytes_,
          .staging_offset = slot_index * (slice_bytes_ + slot_padding) +
                            reinterpret_cast<uintptr_t>(message.is_send ? message.from : message.to) % slot_padding,
          .stage = slot.stage};
  std::byte* staged = stages_.staging_for_host() + slot.staging_offset;
  Transfer& transfer = transfers_[slot_index] = {
      .link = message.link,
      .position = message.position + slice,
      .signature = message.signature,
      .from = message.is_send ? staged : nullptr,
      .to = message.is_send ? nullptr : staged,
      .bytes = std::min(slice_bytes_, message.bytes - slot.offset),
      .device = message.is_send ? nullptr : &slot.side,
      .peer = message.peer,
      .is_send = message.is_send,
      .is_in_network = message.is_in_network,
  };
  if (message.is_send) {
    if (transfer.bytes != 0) load_send(slot, transfer);
  } else if (message.fold.reduce == nullptr) {
    slot.side.landing = message.to + slot.offset;
    slot.side.registration = registration_for(message, slot.side.landing, transfer.bytes);
  }
  if (slot.offset + transfer.bytes == message.bytes) route = {route.waiting.subspan(1)};
}

void DeviceExchange::load_send(Slot& slot, Transfer& transfer) {
  const DeviceMessage& message = *slot.message;
  const std::byte* data = message.from + slot.offset;
  std::byte* for_peers = stages_.staging_for_peers() + slot.staging_offset;
  DeviceSide& side = slot.side;
  transfer.device = &side;
  if (slot.offset == 0 && (side.view = view_for(message.peer, data, message.bytes)) != 0) {
    slot.is_whole = true;
    transfer.bytes = message.bytes;
  } else if ((side.view = view_for(message.peer, for_peers, transfer.bytes)) != 0) {
    slot.stage = stages_.copy(for_peers, data, transfer.bytes);
  } else if ((side.registration = registration_for(message, data, transfer.bytes)) != nullptr) {
    transfer.from = data;
  } else {
    transfer.device = nullptr;
    slot.stage = stages_.copy(stages_.staging_for_device() + slot.staging_offset, data, transfer.bytes);
  }
}

void DeviceExchange::read_view(Slot& slot, const Transfer& transfer) {
  const size_t bytes = slot.side.view_bytes;
  slot.is_whole = slot.offset == 0 && bytes == slot.message->bytes;
  if (!slot.is_whole && bytes != transfer.bytes)
    fail(TUTTI_ERROR_NETWORK, "rank {} offered {} bytes where {} were due.", transfer.peer, bytes, transfer.bytes);
  slot.is_reading_view = true;
  unpack(slot, 0, reinterpret_cast<const std::byte*>(slot.side.view), bytes);  // NOLINT(performance-no-int-to-ptr)
}

void DeviceExchange::unpack(Slot& slot, size_t first_byte, const std::byte* source, size_t bytes) {
  const DeviceMessage& message = *slot.message;
  const size_t offset = slot.offset + first_byte;
  if (message.fold.reduce == nullptr) {
    slot.stage = stages_.copy(message.to + offset, source, bytes);
    return;
  }
  const device::Operand operands[] = {{message.from + offset, message.fold.own_terms},
                                      {source, message.fold.peer_terms}};
  slot.stage = stages_.reduce(arithmetic_, message.to + offset, operands, bytes / type_bytes(arithmetic_.type));
}

// A receiver learns only from the first slice that no others will come, and may have made ready for the second.
void DeviceExchange::pass_other_slices(size_t slot_index) {
  const DeviceMessage* message = slots_[slot_index].message;
  static_assert(slots_per_route == 2);
  if (slots_[slot_index ^ 1].message == message) transfers_[slot_index ^ 1].done = true;
  Route& route = routes_[slot_index / slots_per_route];
  if (!route.waiting.empty() && route.waiting.front() == message) route = {route.waiting.subspan(1)};
  pass_positions(transfers_[slot_index], (message->bytes - 1) / slice_bytes_);
}

const device::SharedBuffer* DeviceExchange::buffer_of(const std::byte* data, size_t bytes) const {
  if (bytes < least_direct_bytes) return nullptr;
  return stages_.shared().contains(data, bytes) ? &stages_.shared() : buffers_.find(data, bytes);
}

uint64_t DeviceExchange::view_for(int peer, const std::byte* data, size_t bytes) const {
  const Services& services = communicator_.services();
  const int world_rank = communicator_.group().world_rank_of(peer);
  if (!services.gpu.settings().uses_peers || !services.mesh.shares_memory_with(world_rank)) return 0;
  const device::SharedBuffer* buffer = buffer_of(data, bytes);
  return buffer == nullptr ? 0 : services.gpu.views().view_of(*buffer, data, world_rank).value_or(0);
}

tutti_net_memory_t* DeviceExchange::registration_for(const DeviceMessage& message, const std::byte* data,
                                                     size_t bytes) const {
  const Services& services = communicator_.services();
  if (!services.gpu.settings().uses_network ||
      services.mesh.shares_memory_with(communicator_.group().world_rank_of(message.peer)))
    return nullptr;
  if (message.is_in_network && !communicator_.workspace().network->takes_device_memory()) return nullptr;
  const device::SharedBuffer* buffer = buffer_of(data, bytes);
  return buffer == nullptr ? nullptr : services.mesh.network()->registration_on_device(buffer->region());
}

}  // namespace tutti
