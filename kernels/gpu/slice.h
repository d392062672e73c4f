// What the walkers of plans and batches hand to gpu/exchange.h, and the shared memory that they work in.
#pragma once

#include "gpu/frame.h"
#include "gpu/program.h"

namespace tutti::kernels::gpu {

// A message, or the part of one that a queue takes at once. Its addresses are the device's.
struct Slice {
  const uint8_t* from;  // A send's data, or a reduction's own operand.
  uint8_t* to;
  size_t bytes;
  Stamp stamp;
  // Not 0 where the bytes can be used as they are, and where they lie.
  uint64_t from_registration;
  uint64_t to_registration;
  uint32_t step;
};

// A slice that is ready for the whole block to move.
struct Move {
  enum class Kind : uint8_t { none, fill, fill_cell, drain, drain_cell, forward };

  Kind kind;
  bool is_last;  // Of its message.
  Slice slice;
  uint8_t* slot;     // Or the cell.
  uint64_t inboxes;  // As in Route.
  uint64_t number;   // In its queue.
  // For a result that goes straight on.
  uint8_t* next_slot;
  uint64_t next_number;
};

struct ProgramRoom {
  static constexpr uint32_t program_capacity = 8 << 10;
  static constexpr uint32_t operand_capacity = 64;

  alignas(pack_bytes) uint8_t program[program_capacity];
  alignas(pack_bytes) uint64_t cell[cell_lines];
  Cursor cursors[most_shared_cursors];
  Move moves[tending_lanes];
  Operand operands[operand_capacity];
  FrameRoom frame;
  // Here, since the routines leave few registers to their caller.
  size_t window_index;
  Window window;
  uint32_t forwarded_flow;  // Its first message has gone already.
};

// A program's tables, where this block reads them.
class Tables {
 public:
  // For all threads, and a barrier must follow. Host memory is far away, so a short program is fetched in one go.
  template <class Block>
  TUTTI_DEVICE Tables(const Block& block, ProgramRoom& room, const Program& program, const uint8_t* data)
      : program_(program), data_(program.bytes <= ProgramRoom::program_capacity ? room.program : data) {
    for (uint32_t at = block.lane() * pack_bytes; data_ != data && at < program.bytes; at += block.lanes() * pack_bytes)
      store_pack(room.program + at, 0, load_words<uint8_t>(data, at));
  }

  TUTTI_DEVICE const Round& round(uint32_t index) const { return at<Round>(0)[index]; }
  TUTTI_DEVICE const Flow& flow(uint32_t index) const { return at<Flow>(program_.flows_offset)[index]; }
  template <class Step>
  TUTTI_DEVICE const Step& step(uint32_t index) const {
    return at<Step>(program_.steps_offset)[index];
  }
  template <class Extra>
  TUTTI_DEVICE const Extra* extras() const {
    return at<Extra>(program_.extras_offset);
  }

 private:
  template <class T>
  TUTTI_DEVICE const T* at(uint32_t offset) const {
    return reinterpret_cast<const T*>(data_ + offset);
  }

  const Program& program_;
  const uint8_t* data_;
};

// Addresses travel as words.
TUTTI_HOST_DEVICE uint8_t* pointer_in(uint64_t word) {
  return reinterpret_cast<uint8_t*>(word);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace tutti::kernels::gpu
