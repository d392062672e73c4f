// What ranks of one host keep in shared memory. Each rank has one segment, with its doorbell and the slots that all
// its links share. Each direction of a link has a ring of cells.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "link/signature.h"
#include "support/doorbell.h"
#include "support/mapping.h"

namespace tutti::shm {

inline constexpr size_t slot_bytes = 32 << 10;
inline constexpr uint32_t slot_count = 128;
inline constexpr uint32_t cell_count = 16;
inline constexpr size_t inline_bytes = 2048 + 32;
// Counters start just below their wrap, so that every job passes it.
inline constexpr uint32_t first_position = 0U - 4 * cell_count;

// Two lines, since CPUs fetch lines in pairs.
inline constexpr size_t isolation_bytes = 2 * cache_line_bytes;

struct Segment {
  alignas(isolation_bytes) Doorbell doorbell;
  alignas(
      isolation_bytes) uint64_t cookie;  // Random. A peer that reads it by cross-memory attach has the right process.

  struct alignas(cache_line_bytes) SlotState {
    std::atomic<uint32_t> busy;  // Set by the owner, cleared by the rank that has read the slot.
  };
  std::array<SlotState, slot_count> slot_states;
  alignas(4096) std::array<std::array<std::byte, slot_bytes>, slot_count> slots;
};

enum class Carrier : uint8_t {
  cell,     // The slice follows the signature.
  slot,     // It is in one of the sender's slots.
  process,  // The rest of the message is in the sender's memory, for cross-memory attach.
  region,   // The rest of the message is in memory that the receiver maps.
  device,   // The message is in GPU memory, at an address of the receiver's GPU.
};

struct Reference {
  uint64_t where;  // A slot's index, an address, or an offset into the region.
  uint64_t bytes;
  uint64_t region_id;
};

// The stamp, the signature and the first 32 bytes of payload share one cache line.
struct alignas(isolation_bytes) Cell {
  std::atomic<uint32_t> stamp;  // The cell's position plus one, once it is filled.
  uint16_t bytes;
  Carrier carrier;
  Signature signature;
  union {
    Reference reference;
    std::array<std::byte, inline_bytes> payload;
  };
};

struct Ring {
  // Written by the receiver.
  alignas(isolation_bytes) std::atomic<uint32_t> consumed;  // Cells, counted from 0.
  uint64_t unread_bytes;  // Of the last offer from the sender's memory, which the sender must send another way.

  // Rarely written.
  alignas(isolation_bytes) std::atomic<uint32_t> can_read_process;
  std::atomic<uint32_t> withdrawn;  // The sender has taken its buffer back.
  std::atomic<uint32_t> closed_ends;

  std::array<Cell, cell_count> cells;

  Cell& at(uint32_t position) { return cells[position % cell_count]; }
};

}  // namespace tutti::shm
