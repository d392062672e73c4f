#include "engine/gpu/proxy/memory.h"

#include <algorithm>

namespace tutti {
namespace {

using kernels::gpu::proxy_slot_bytes;

// For each direction. One piece is kept ready for peers that turn out not to map each other.
constexpr size_t slots_in_a_piece = 4;
constexpr size_t pinned_piece_bytes = 2 * slots_in_a_piece * proxy_slot_bytes;

void fill_pools(ProxyMemory::Pools& pools, const ProxyPlace& first, size_t slots) {
  pools.sends.add(first, slots);
  pools.receives.add(first + slots * proxy_slot_bytes, slots);
}

}  // namespace

void SlotPool::add(ProxyPlace first, size_t slots) {
  // So that put() needs no memory.
  spares_.reserve(slots_ + slots);
  slots_ += slots;
  for (size_t slot = 0; slot < slots; ++slot) spares_.push_back(first + slot * proxy_slot_bytes);
}

ProxyPlace SlotPool::take(bool has_both_ends) {
  if (spares_.size() <= (has_both_ends ? 0 : slots_ / 2)) return {};
  const ProxyPlace slot = spares_.back();
  spares_.pop_back();
  return slot;
}

ProxyMemory::ProxyMemory(const device::Device& device, device::Keeper& keeper, const std::vector<bool>& is_remote,
                         int own_rank, net::Transport* network, bool maps_peers)
    : device_(device),
      keeper_(keeper),
      network_(network),
      cell_bytes_(proxy_cell_bytes(is_remote.size())),
      cells_(is_remote.size()) {
  const size_t ranks = is_remote.size(), stride = cell_bytes_for_a_peer(ranks);
  const auto remote_peers = static_cast<size_t>(std::count(is_remote.begin(), is_remote.end(), true));
  const ProxyPlace on_device = remote_peers != 0 ? allocate_on_device(proxy_device_bytes(ranks)) : ProxyPlace();
  if (on_device) fill_pools(on_device_, on_device + ranks * stride, full_pool_slots);

  const size_t pinned_peers = ranks - 1 - (on_device ? remote_peers : 0);
  ProxyPlace pinned = pinned_peers != 0 ? allocate_pinned(pinned_peers * stride) : ProxyPlace();
  for (size_t peer = 0; peer < ranks; ++peer) {
    if (peer == static_cast<size_t>(own_rank)) continue;
    cells_[peer] = on_device && is_remote[peer] ? on_device + peer * stride : std::exchange(pinned, pinned + stride);
  }
  if (pinned_peers == 0) return;
  add_pinned(allocate_pinned(pinned_piece_bytes));
  if (maps_peers && (on_device || remote_peers == 0)) return;
  for (const ProxyPlace& piece : allocate_rest_of_pinned()) add_pinned(piece);
}

ProxyPlace ProxyMemory::allocate_on_device(size_t bytes) const {
  if (network_ == nullptr || !network_->takes_device_memory()) return {};
  // An adapter writes to it while kernels run.
  const device::BufferHold buffer = device::SharedBuffer::allocate(device_, bytes, device::DeviceMemory::Use::polled);
  tutti_net_memory_t* registration = buffer->registration_with(*network_);
  if (registration == nullptr) return {};
  keeper_.keep(buffer);
  return {buffer->region().data, buffer->region().data, registration};
}

ProxyPlace ProxyMemory::allocate_pinned(size_t bytes) const {
  const auto memory = std::make_shared<device::PinnedMemory>(device_, bytes);
  keeper_.keep(memory);
  return {memory->for_device(), memory->for_host()};
}

std::vector<ProxyPlace> ProxyMemory::allocate_rest_of_pinned() const {
  std::vector<ProxyPlace> pieces;
  for (size_t slots = pinned_slots_; slots < full_pool_slots; slots += slots_in_a_piece)
    pieces.push_back(allocate_pinned(pinned_piece_bytes));
  return pieces;
}

void ProxyMemory::add_pinned(const ProxyPlace& piece) {
  fill_pools(pinned_, piece, slots_in_a_piece);
  pinned_slots_ += slots_in_a_piece;
}

}  // namespace tutti
