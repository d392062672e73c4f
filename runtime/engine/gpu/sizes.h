// How much GPU memory a group takes on one rank. Pure, and the same on all members of a host.
#pragma once

#include <algorithm>
#include <bit>

#include "gpu/fused.h"
#include "gpu/program.h"
#include "plan/gpu.h"

namespace tutti {

static_assert(plan::proxied_slice_bytes == kernels::gpu::proxy_slot_bytes);

// The memory that the group's other members on this host map: their queues, the fused kernel's arena, and the slots.
struct Inboxes {
  // Beyond 9 members, slots shrink so that the inboxes stay within this. Cells do not.
  static constexpr size_t wanted_bytes = size_t{100} << 20;

  Inboxes(size_t members, bool has_arena) {
    using namespace kernels::gpu;
    if (members < 2) return;
    const size_t queues = (members - 1) * channel_count;
    arena_offset = (queues * sizeof(Queue) + alignof(Arena) - 1) / alignof(Arena) * alignof(Arena);
    cleared_bytes = arena_offset + (has_arena ? offsetof(Arena, staging) : 0);
    layout.slots_offset = arena_offset + (has_arena ? sizeof(Arena) : 0);
    const size_t bytes_for_slots = wanted_bytes - std::min(wanted_bytes, arena_offset);
    layout.slot_bytes =
        static_cast<uint32_t>(std::clamp<size_t>(std::bit_floor(bytes_for_slots / queues / queue_slots),
                                                 2 * size_t{short_slice_bytes}, plan::mapped_slice_bytes));
    bytes = layout.slots_offset + queues * queue_slots * layout.slot_bytes;
  }

  size_t arena_offset = 0;
  size_t cleared_bytes = 0;
  size_t bytes = 0;
  kernels::gpu::InboxLayout layout{};
};

inline size_t ledger_bytes(size_t ranks) {
  return sizeof(kernels::gpu::Ledger) + 2 * ranks * sizeof(kernels::gpu::Turnstile);
}

inline constexpr size_t plan_device_bytes =
    plan::gpu_scratch_bytes + kernels::gpu::collective_channels * sizeof(kernels::gpu::Workbench);

// A peer's cells in the proxy, for each first channel: one for a send, and these for what arrives.
inline constexpr uint32_t arrival_cells = 4;
inline constexpr size_t cells_for_a_channel = 1 + arrival_cells;
// For each direction. Every block of a collective can have a slice under way, and half as many more.
inline constexpr size_t full_pool_slots = 48;

inline uint32_t proxy_cell_bytes(size_t ranks) {
  constexpr size_t bytes_for_cells = size_t{20} << 20;
  return static_cast<uint32_t>(
      std::clamp<size_t>(std::bit_floor(bytes_for_cells / ranks / (2 * cells_for_a_channel)), 64, 16 << 10));
}
inline size_t cell_bytes_for_a_peer(size_t ranks) { return 2 * cells_for_a_channel * proxy_cell_bytes(ranks); }
inline size_t proxy_device_bytes(size_t ranks) {
  return 2 * full_pool_slots * kernels::gpu::proxy_slot_bytes + ranks * cell_bytes_for_a_peer(ranks);
}

// Of a group across hosts, whose plugin takes GPU memory. No call adds to it.
inline size_t device_bytes_across_hosts(size_t ranks, size_t members_on_host) {
  return ledger_bytes(ranks) + Inboxes(members_on_host, false).bytes + plan_device_bytes + proxy_device_bytes(ranks);
}

}  // namespace tutti
