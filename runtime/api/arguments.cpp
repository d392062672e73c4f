#include "api/arguments.h"

#include <algorithm>
#include <map>

#include "api/boundary.h"
#include "cpu/reduce.h"
#include "support/stack_arena.h"

namespace tutti {
namespace {

struct Stretch {
  uintptr_t begin;
  uintptr_t end;
  bool is_written;
};

// Whether something that is written overlaps anything else.
bool has_conflict(std::span<Stretch> stretches) {
  std::sort(stretches.begin(), stretches.end(), [](const Stretch& a, const Stretch& b) { return a.begin < b.begin; });
  uintptr_t used_until = 0;
  uintptr_t written_until = 0;
  for (const Stretch& stretch : stretches) {
    if (stretch.begin == stretch.end) continue;
    if (stretch.begin < (stretch.is_written ? used_until : written_until)) return true;
    used_until = std::max(used_until, stretch.end);
    if (stretch.is_written) written_until = stretch.end;
  }
  return false;
}

void add_stretches(PooledVector<Stretch>& stretches, const void* data, std::span<const Block> blocks, tutti_type_t type,
                   bool is_written) {
  for (const Block& block : blocks) {
    const uintptr_t begin = reinterpret_cast<uintptr_t>(data) + block.offset * type_bytes(type);
    stretches.push_back({begin, begin + block.count * type_bytes(type), is_written});
  }
}

bool same_blocks(std::span<const Block> first, std::span<const Block> second) {
  return std::equal(first.begin(), first.end(), second.begin(), second.end(), [](const Block& a, const Block& b) {
    return a.count == b.count && (a.count == 0 || a.offset == b.offset);
  });
}

// The copies are made in order, so none may read what an earlier one has written. Receives do not overlap each other.
void check_own_transfers(std::span<const tutti_transfer_t> transfers, int rank) {
  std::vector<const tutti_transfer_t*> sends;
  std::vector<const tutti_transfer_t*> receives;
  for (const tutti_transfer_t& transfer : transfers) {
    if (transfer.peer == rank) (transfer.direction == TUTTI_SEND ? sends : receives).push_back(&transfer);
  }
  const auto are_alike = [](auto* a, auto* b) { return a->count == b->count && a->type == b->type; };
  if (!std::equal(sends.begin(), sends.end(), receives.begin(), receives.end(), are_alike)) {
    fail(TUTTI_ERROR_ARGUMENT,
         "a rank's sends to itself need receives of the same count and type, in the same tutti_batch.");
  }
  std::map<uintptr_t, uintptr_t> written;  // From each stretch's end to its beginning.
  for (size_t index = 0; index < sends.size(); ++index) {
    const size_t bytes = sends[index]->count * type_bytes(sends[index]->type);
    const auto from = reinterpret_cast<uintptr_t>(sends[index]->buffer);
    const auto to = reinterpret_cast<uintptr_t>(receives[index]->buffer);
    if (bytes == 0 || from == to) continue;
    if (const auto next = written.upper_bound(from); next != written.end() && next->second < from + bytes) {
      fail(TUTTI_ERROR_ARGUMENT,
           "a receive from the rank itself overlaps a later send to itself. Receive into a buffer of its own.");
    }
    if (index + 1 < sends.size()) written.emplace(to + bytes, to);
  }
}

}  // namespace

Arguments& Arguments::rarer_op(tutti_op_t op) {
  if (op == TUTTI_WRAPPING_AVG) {
    call_.reduction.op = is_integer(call_.type) ? op : TUTTI_AVG;
  } else if (op < 0 || op >= TUTTI_OP_COUNT) {
    call_.reduction = find_operator(op, call_.type);
    if (wire_of(call_.reduction.op) != uncompressed && planning_.reproducible) {
      fail(TUTTI_ERROR_ARGUMENT,
           "a compressed operator rounds by the hosts that ranks are on, which TUTTI_REPRODUCIBLE=1 forbids. Use the "
           "plain operator, or unset that.");
    }
  } else if (op >= TUTTI_BAND && kernels::find_reduce(call_.type, op) == nullptr) {
    fail(TUTTI_ERROR_ARGUMENT, "the operator {} takes integers, not {}.", op_name(op), type_name(call_.type));
  } else {
    call_.reduction.op = op;
  }
  if (has(call_.kind, CallTraits::prefix) && call_.reduction.combining_op() == TUTTI_AVG) [[unlikely]]
    fail(TUTTI_ERROR_ARGUMENT, "a scan takes no average. Use TUTTI_SUM, and divide by the number of terms.");
  return *this;
}

void Arguments::check_items() const {
  const size_t item = call_.reduction.item_elements;
  const auto check = [&](size_t count) {
    if (count % item == 0) return;
    fail(TUTTI_ERROR_ARGUMENT, "the count {} is no multiple of the operator's item, which has {} elements.", count,
         item);
  };
  check(call_.count);
  for (const Block& block : call_.in_blocks) check(block.count);
}

size_t Arguments::read_blocks(const char* role, const void* data, const size_t* counts, const size_t* offsets,
                              Blocks& blocks) const {
  if (counts == nullptr)
    fail(TUTTI_ERROR_ARGUMENT, "the {} counts are NULL. Pass one for each of the {} ranks.", role, size());
  blocks.resize(size());
  size_t extent = 0;
  for (size_t rank = 0; rank < size(); ++rank) {
    const size_t offset = offsets == nullptr ? extent : offsets[rank];
    size_t end = 0;
    if (__builtin_add_overflow(offset, counts[rank], &end)) {
      fail(TUTTI_ERROR_ARGUMENT, "the {} count {} at offset {} overflows the address space.", role, counts[rank],
           offset);
    }
    blocks[rank] = {counts[rank] == 0 ? 0 : offset, counts[rank]};
    if (counts[rank] != 0) extent = std::max(extent, end);
  }
  return checked_bytes(role, data, extent, 1, call_.type);
}

Arguments& Arguments::input_blocks(const void* data, const size_t* counts, const size_t* offsets) {
  call_.in = static_cast<const std::byte*>(data);
  in_bytes_ = read_blocks("input", data, counts, offsets, call_.in_blocks);
  return *this;
}

Arguments& Arguments::output_blocks(void* data, const size_t* counts, const size_t* offsets) {
  call_.out = static_cast<std::byte*>(data);
  out_bytes_ = read_blocks("output", data, counts, offsets, call_.out_blocks);
  if (offsets == nullptr) return *this;
  PooledVector<Stretch> stretches;
  add_stretches(stretches, data, call_.out_blocks, call_.type, true);
  if (has_conflict(stretches)) fail(TUTTI_ERROR_ARGUMENT, "two of the output's blocks overlap. Check the offsets.");
  return *this;
}

// Uneven blocks may leave gaps, and the other buffer may lie in one.
bool Arguments::blocks_overlap() const {
  const Block single[] = {{0, call_.count}};
  PooledVector<Stretch> stretches;
  add_stretches(stretches, call_.in, call_.in_blocks.empty() ? std::span<const Block>(single) : call_.in_blocks,
                call_.type, false);
  add_stretches(stretches, call_.out, call_.out_blocks.empty() ? std::span<const Block>(single) : call_.out_blocks,
                call_.type, true);
  return has_conflict(stretches);
}

void Arguments::check_overlap() {
  const auto own = static_cast<size_t>(rank());
  const auto own_block = [&](const std::byte* data, const Blocks& blocks) {
    return data + (blocks.empty() ? own * call_.count : blocks[own].offset) * type_bytes(call_.type);
  };
  const char* rule = "the two must be the same buffer";
  switch (call_.collective()) {
    case plan::Collective::all_gather:
    case plan::Collective::gather:
      call_.in_place = call_.in == own_block(call_.out, call_.out_blocks);
      rule = "the input must be this rank's block of the output";
      break;
    case plan::Collective::reduce_scatter:
    case plan::Collective::scatter:
      call_.in_place = call_.out == own_block(call_.in, call_.in_blocks);
      rule = "the output must be this rank's block of the input";
      break;
    default:
      call_.in_place = call_.in == call_.out && same_blocks(call_.in_blocks, call_.out_blocks);
      if (call_.is_uneven()) rule = "the two must be the same buffer, with the same counts and offsets";
  }
  if (call_.in_place || (call_.is_uneven() && !blocks_overlap())) return;
  fail(TUTTI_ERROR_ARGUMENT, "the input at {} and the output at {} overlap. To work in place, {}.",
       static_cast<const void*>(call_.in), static_cast<void*>(call_.out), rule);
}

void check_batch(std::span<const tutti_transfer_t> transfers, const Membership& group, bool is_on_host) {
  bool has_own = false;
  StackArena<16 * sizeof(Stretch)> arena;
  std::pmr::vector<Stretch> stretches(arena.resource());
  stretches.reserve(transfers.size());
  for (const tutti_transfer_t& transfer : transfers) {
    Arguments::check_type(transfer.type);
    Arguments::check_rank("peer", transfer.peer, group);
    const bool is_send = transfer.direction == TUTTI_SEND;
    if (!is_send && transfer.direction != TUTTI_RECV)
      fail(TUTTI_ERROR_ARGUMENT, "a direction is neither TUTTI_SEND nor TUTTI_RECV.");
    const size_t bytes =
        Arguments::checked_bytes(is_send ? "input" : "output", transfer.buffer, transfer.count, 1, transfer.type);
    if (is_on_host) check_host_memory(is_send ? "input" : "output", transfer.buffer, bytes);
    const auto begin = reinterpret_cast<uintptr_t>(transfer.buffer);
    has_own |= transfer.peer == group.rank;
    // A rank may send a buffer to itself in place, as an all-to-all built from a batch does.
    if (transfer.peer != group.rank || !is_send) stretches.push_back({begin, begin + bytes, !is_send});
  }
  if (has_own) check_own_transfers(transfers, group.rank);
  if (has_conflict(stretches))
    fail(TUTTI_ERROR_ARGUMENT, "a receive's buffer overlaps that of another transfer of the batch.");
}

}  // namespace tutti
