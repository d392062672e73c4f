// Maps a plan's chunks to a call's bytes, one pass at a time. Pure arithmetic.
//
// A call whose scratch chunks would not fit the scratch buffer runs its plan in several passes, each on the next window
// of the data. The windows follow from values that all ranks share.
#pragma once

#include <algorithm>
#include <bit>

#include "call/call.h"
#include "call/wire_format.h"
#include "support/mapping.h"

namespace tutti {

class Layout {
 public:
  // No chunk of a pass is longer than `most_chunk_bytes`, unless one item is.
  Layout(const Call& call, uint32_t chunk_count, size_t most_chunk_bytes, tutti_wire_t wire = uncompressed)
      : call_(call),
        wire_(wire),
        shift_(static_cast<uint32_t>(std::countr_zero(type_bytes(call.type)))),
        chunk_count_(call.is_elementwise() ? chunk_count : 1),
        total_bytes_((call.is_uneven() ? call.longest_count() : call.count) << shift_),
        input_(const_cast<std::byte*>(call.in)) {
    const size_t unit = call.reduction.is_users()              ? call.item_bytes()
                        : wire != uncompressed                 ? plan::compressed_unit_bytes
                        : most_chunk_bytes >= cache_line_bytes ? cache_line_bytes
                                                               : max_element_bytes;
    most_chunk_bytes = std::max(most_chunk_bytes / unit, size_t{1}) * unit;
    const bool fits = total_bytes_ <= most_chunk_bytes || (total_bytes_ - 1) / chunk_count_ < most_chunk_bytes;
    pass_bytes_ = fits ? total_bytes_ : most_chunk_bytes * chunk_count_;
    cut();
  }

  // Moves to the next pass; false after the last.
  bool next_pass() {
    begin_ += pass_bytes_;
    if (begin_ >= total_bytes_) return false;
    cut();
    return true;
  }

  uint32_t element_shift() const { return shift_; }
  // Of a full chunk. No later pass has longer ones.
  size_t chunk_bytes() const { return chunk_bytes_; }
  // Of a full chunk in the wire format.
  size_t wire_chunk_bytes() const { return wire_ == uncompressed ? 0 : wire_bytes(wire_, chunk_bytes_ >> shift_); }
  tutti_wire_t wire() const { return wire_; }
  // Whether a run of chunks is one stretch of memory. If not, each chunk of it is a message of its own.
  bool runs_are_contiguous() const { return call_.is_elementwise() || pass_bytes_ == total_bytes_; }

  uint32_t pieces_of(const plan::Step& step) const { return runs_are_contiguous() ? 1 : step.run; }

  void set_scratch(std::byte* scratch) { scratch_ = scratch; }
  void set_wire_chunks(std::byte* chunks) { wire_chunks_ = chunks; }
  // Makes input chunks come from here, packed like scratch chunks. Null undoes it.
  void set_staged_input(std::byte* staged) { staged_input_ = staged; }

  std::byte* address(plan::Chunk chunk, uint32_t further = 0) const {
    const size_t index = chunk.index + further;
    const bool is_input = chunk.buffer == plan::Buffer::input;
    if (chunk.buffer == plan::Buffer::scratch) return scratch_ + index * chunk_bytes_;
    if (chunk.buffer == plan::Buffer::wire) return wire_chunks_ + index * wire_chunk_bytes();
    if (is_input && staged_input_ != nullptr) return staged_input_ + index * chunk_bytes_;
    std::byte* base = is_input ? input_ : call_.out;
    if (call_.is_elementwise()) return base + begin_ + std::min(index * chunk_bytes_, window_bytes_);
    const Blocks& blocks = is_input ? call_.in_blocks : call_.out_blocks;
    const Block block = blocks.empty() ? Block{index * call_.count, call_.count} : blocks[index];
    return base + (block.offset << shift_) + std::min(begin_, block.count << shift_);
  }

  // Of `run` chunks, the first of which is the collective's chunk `logical`.
  size_t length(uint32_t logical, uint32_t run) const {
    if (call_.is_elementwise()) {
      return std::min((logical + run) * chunk_bytes_, window_bytes_) - std::min(logical * chunk_bytes_, window_bytes_);
    }
    if (!call_.is_uneven()) return window_bytes_ * run;
    return clip((call_.in_blocks.empty() ? call_.out_blocks : call_.in_blocks)[logical].count);
  }

  // The bytes that a step moves, where runs are contiguous; else those of one of its chunks.
  size_t length(const plan::Step& step) const {
    if (call_.has_private_counts()) return clip(private_count(step));
    return length(step.logical, runs_are_contiguous() ? step.run : 1);
  }

  size_t message_bytes(const plan::Step& step) const {
    return step.gives_wire() ? wire_bytes(wire_, length(step) >> shift_) : length(step);
  }

  // The whole count of the block that a step moves, where counts are private.
  size_t private_count(const plan::Step& step) const {
    const plan::Chunk chunk =
        step.action == plan::Action::send || step.to.buffer == plan::Buffer::scratch ? step.from : step.to;
    if (step.action == plan::Action::recv && step.to.buffer == plan::Buffer::scratch)
      return call_.out_blocks[step.logical].count;
    if (chunk.buffer == plan::Buffer::scratch) return call_.in_blocks[step.logical].count;
    const Blocks& blocks = chunk.buffer == plan::Buffer::input ? call_.in_blocks : call_.out_blocks;
    return blocks.empty() ? call_.count : blocks[chunk.index].count;
  }

  // With private counts, ranks differ in their number of passes, so a pair stops when its own block has ended.
  bool skips(const plan::Step& step) const { return begin_ != 0 && call_.has_private_counts() && length(step) == 0; }

 private:
  size_t clip(size_t block_count) const {
    const size_t block_bytes = block_count << shift_;
    return std::min(block_bytes - std::min(begin_, block_bytes), window_bytes_);
  }

  void cut() {
    window_bytes_ = std::min(pass_bytes_, total_bytes_ - begin_);
    chunk_bytes_ = window_bytes_;
    if (chunk_count_ > 1) {
      chunk_bytes_ = (window_bytes_ / call_.item_bytes() + chunk_count_ - 1) / chunk_count_ * call_.item_bytes();
      // Long chunks start on cache lines, so that two ranks never work on the same line.
      if (chunk_bytes_ > 16 * cache_line_bytes && !call_.reduction.is_users()) round_chunks_up_to(cache_line_bytes);
    }
    if (wire_ != uncompressed) round_chunks_up_to(plan::compressed_unit_bytes);
  }
  void round_chunks_up_to(size_t power_of_two) {
    chunk_bytes_ = (chunk_bytes_ + power_of_two - 1) & ~(power_of_two - 1);
  }

  const Call& call_;
  tutti_wire_t wire_;
  uint32_t shift_;
  size_t chunk_count_;
  size_t total_bytes_;
  size_t pass_bytes_ = 0;
  size_t begin_ = 0;
  size_t window_bytes_ = 0;
  size_t chunk_bytes_ = 0;
  std::byte* input_;
  std::byte* scratch_ = nullptr;
  std::byte* wire_chunks_ = nullptr;
  std::byte* staged_input_ = nullptr;
};

}  // namespace tutti
