// What ranks of one host keep in shared memory. Each rank has one segment, with its doorbell, the slots that all
// its links share, and a board for each call that lends one out. Each direction of a link has a ring of cells.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "call/signature.h"
#include "support/doorbell.h"
#include "support/mapping.h"

namespace tutti::shm {

inline constexpr size_t slot_bytes = 32 << 10;
inline constexpr uint32_t slot_count = 128;
inline constexpr uint32_t cell_count = 16;
inline constexpr size_t first_line_bytes = 32;  // Of a cell's payload.
inline constexpr size_t inline_bytes = first_line_bytes + 2048;
// Of a message that may take a link's shortcuts, in a cell or one slot.
inline constexpr size_t most_short_bytes = 16 << 10;
inline constexpr size_t board_bytes = 512 << 10;
inline constexpr int32_t board_count = 16;
inline constexpr int32_t most_boards_of_a_group = 4;
inline constexpr int32_t no_board = -1;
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
  struct alignas(cache_line_bytes) BoardState {
    // The lowest byte counts the ranks that have yet to leave the board. The rest is from the id of their group.
    std::atomic<uint64_t> loan;
  };
  std::array<SlotState, slot_count> slot_states;
  std::array<BoardState, board_count> board_states;
  alignas(4096) std::array<std::array<std::byte, slot_bytes>, slot_count> slots;
  std::array<std::array<std::byte, board_bytes>, board_count> boards;

  // For the owner. no_board where all are in use.
  int32_t take_board(uint64_t group_id, int users) {
    for (int32_t index = 0; index < board_count; ++index) {
      // It begins with a guess, since a load would fetch the line twice.
      for (uint64_t seen = group_id << 8; users_in(seen) == 0;) {
        // Acquire: the last users have finished; pairs with the releases in leave_board() and recall_board().
        if (loan_of(index).compare_exchange_weak(seen, group_id << 8 | static_cast<uint64_t>(users),
                                                 std::memory_order_acquire))
          return index;
      }
    }
    return no_board;
  }
  void leave_board(int32_t index, int users = 1) {
    loan_of(index).fetch_sub(static_cast<uint64_t>(users), std::memory_order_release);
  }

  // For the owner, between its own calls in the group. Relaxed: the loan can then only end.
  bool is_lent_to(uint64_t group_id, int32_t index) {
    return is_loan_to(group_id, loan_of(index).load(std::memory_order_relaxed));
  }
  // Once no rank of the group can touch the board any more.
  void recall_board(uint64_t group_id, int32_t index) {
    if (uint64_t seen = loan_of(index).load(std::memory_order_relaxed); is_loan_to(group_id, seen))
      loan_of(index).compare_exchange_strong(seen, 0, std::memory_order_release);
  }

  static uint64_t users_in(uint64_t loan) { return loan & 0xff; }

 private:
  static bool is_loan_to(uint64_t group_id, uint64_t loan) {
    return users_in(loan) != 0 && loan - users_in(loan) == group_id << 8;
  }
  std::atomic<uint64_t>& loan_of(int32_t index) { return board_states[static_cast<size_t>(index)].loan; }
};

enum class Carrier : uint8_t {
  cell,     // The slice follows the signature.
  slot,     // It is in one of the sender's slots.
  process,  // The rest of the message is in the sender's memory, for cross-memory attach.
  region,   // The rest of the message is in memory that the receiver maps.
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

  std::array<Cell, cell_count> cells;

  Cell& at(uint32_t position) { return cells[position % cell_count]; }
};

}  // namespace tutti::shm
