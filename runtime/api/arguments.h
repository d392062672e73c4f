// Checks a call's arguments while it fills in the Call. Every check throws an argument error, whose text lacks only
// the call's name and rank.
#pragma once

#include <span>

#include "api/host_memory.h"
#include "call/call.h"
#include "engine/plan_cache.h"
#include "health/group_state.h"

namespace tutti {

class Arguments {
 public:
  Arguments(Call& call, const Membership& group, const Planning& planning)
      : call_(call), group_(group), planning_(planning) {}

  int rank() const { return group_.rank; }
  size_t size() const { return group_.world_ranks.size(); }
  bool is_root() const { return group_.rank == call_.root; }

  // The type comes first.
  Arguments& type(tutti_type_t type) {
    check_type(type);
    call_.type = unlabeled(type);
    call_.label = static_cast<uint8_t>(type >> 16);
    return *this;
  }
  Arguments& op(tutti_op_t op) {
    // Every type and kind of call takes these.
    if (op < TUTTI_SUM || op > TUTTI_MAX) [[unlikely]]
      return rarer_op(op);
    call_.reduction.op = op;
    return *this;
  }
  Arguments& root(int root) {
    check_rank("root", root, group_);
    call_.root = root;
    return *this;
  }

  // A buffer of `blocks` times `count` elements. Rooted calls pass 0 blocks for a buffer that this rank does not use.
  Arguments& input(const void* data, size_t count, size_t blocks = 1) {
    call_.count = count;
    call_.in = static_cast<const std::byte*>(data);
    in_bytes_ = checked_bytes("input", data, count, blocks, call_.type);
    return *this;
  }
  Arguments& output(void* data, size_t count, size_t blocks = 1) {
    call_.count = count;
    call_.out = static_cast<std::byte*>(data);
    out_bytes_ = checked_bytes("output", data, count, blocks, call_.type);
    return *this;
  }
  // A buffer with an uneven block for each rank.
  Arguments& input_blocks(const void* data, const size_t* counts, const size_t* offsets);
  Arguments& output_blocks(void* data, const size_t* counts, const size_t* offsets);

  // Decides whether the call is in place, and refuses any other overlap.
  void finish() {
    if (call_.reduction.is_users()) [[unlikely]]
      check_items();
    const auto in = reinterpret_cast<uintptr_t>(call_.in);
    const auto out = reinterpret_cast<uintptr_t>(call_.out);
    if (in_bytes_ != 0 && out_bytes_ != 0 && in < out + out_bytes_ && out < in + in_bytes_) check_overlap();
  }

  [[gnu::always_inline]] void check_on_host() const {
    check_host_memory("input", call_.in, in_bytes_);
    check_host_memory("output", call_.out, out_bytes_);
    if (call_.reduction.scalar_at != nullptr) check_host_memory("operator's scalar", call_.reduction.scalar_at, 1);
  }

  static void check_type(tutti_type_t type) {
    if (!is_type(type)) [[unlikely]]
      fail(TUTTI_ERROR_ARGUMENT, "{} is not a type. Use one such as TUTTI_FLOAT32.", type);
  }
  static void check_rank(const char* role, int rank, const Membership& group) {
    if (rank < 0 || rank >= group.size()) [[unlikely]] {
      fail(TUTTI_ERROR_ARGUMENT, "the {} is {}, but the group's ranks are 0 to {}.", role, rank, group.size() - 1);
    }
  }
  static size_t checked_bytes(const char* role, const void* data, size_t count, size_t blocks, tutti_type_t type) {
    ptrdiff_t bytes = 0;
    const bool overflows =
        __builtin_mul_overflow(count, type_bytes(type), &bytes) || __builtin_mul_overflow(bytes, blocks, &bytes);
    if (overflows) [[unlikely]] {
      fail(TUTTI_ERROR_ARGUMENT, "the count {} of {} overflows the address space. Was it a negative number?", count,
           type_name(type));
    }
    if (data == nullptr && bytes != 0) [[unlikely]]
      fail(TUTTI_ERROR_ARGUMENT, "the {} buffer is NULL, but must hold {} bytes.", role, bytes);
    return static_cast<size_t>(bytes);
  }

 private:
  Arguments& rarer_op(tutti_op_t op);
  size_t read_blocks(const char* role, const void* data, const size_t* counts, const size_t* offsets,
                     Blocks& blocks) const;
  void check_items() const;
  void check_overlap();
  bool blocks_overlap() const;

  Call& call_;
  const Membership& group_;
  const Planning& planning_;
  size_t in_bytes_ = 0;
  size_t out_bytes_ = 0;
};

void check_batch(std::span<const tutti_transfer_t> transfers, const Membership& group, bool is_on_host);

}  // namespace tutti
