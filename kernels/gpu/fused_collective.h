// The body of the fused kernel: every even collective, in one of two protocols.
//
// One shot: senders push their segments into the receivers' inboxes with flags beside the data, and nobody waits twice.
// Pull: receivers read the senders' inputs, where they lie if every peer maps them and else through staging memory.
// No rank writes to another's buffers. Both combine all ranks in one step along the fixed tree, so the protocol never
// changes a result, and every result has the bits of reproducible mode.
#pragma once

#include "gpu/average.h"
#include "gpu/fused_channel.h"

namespace tutti::kernels::gpu {

// A block's shared memory.
struct FusedRoom {
  alignas(pack_bytes) uint64_t shots[most_fused_ranks][shot_bytes / sizeof(uint64_t)];
  uint64_t headers[most_fused_ranks][header_words];
  Operand operands[most_fused_ranks];
  FrameRoom frame;
};

template <class Block>
class FusedCollective {
 public:
  TUTTI_DEVICE FusedCollective(const Block& block, FusedRoom& room, const FusedCall& call)
      : block_(block),
        room_(room),
        call_(call),
        channel_(block, room.frame, call),
        begin_(block.index() * call.block_bytes) {}

  TUTTI_DEVICE void run() {
    bool is_complete = channel_.begin();
    if (is_complete) {
      channel_.send_headers();
      is_complete = call_.is_one_shot ? one_shot() : pull();
    }
    channel_.end(is_complete);
  }

 private:
  TUTTI_DEVICE Thread thread() const { return {block_.lane(), block_.lanes()}; }
  TUTTI_DEVICE bool sends(uint32_t rank) const { return (call_.senders >> rank & 1) != 0; }
  TUTTI_DEVICE bool receives(uint32_t rank) const { return (call_.receivers >> rank & 1) != 0; }

  // How much of the current pass lies in a rank's segment. The last shards may be short or empty.
  TUTTI_DEVICE size_t bytes_for(uint32_t rank) const {
    size_t segment = call_.segment_bytes;
    if (call_.sharded_bytes != 0)
      segment = least(segment, call_.sharded_bytes - least(call_.sharded_bytes, rank * segment));
    return least(pass_bytes_, segment - least(segment, begin_));
  }

  TUTTI_DEVICE uint8_t* at(const void* buffer, size_t offset, size_t bytes) const {
    return block_.reach(static_cast<uint8_t*>(const_cast<void*>(buffer)) + offset + begin_, bytes);
  }
  TUTTI_DEVICE uint8_t* in_view(uint32_t owner, uint32_t word, size_t offset, size_t bytes) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): addresses travel as words
    return at(reinterpret_cast<void*>(room_.headers[owner][word]), offset, bytes);
  }
  TUTTI_DEVICE bool has_view(uint32_t owner, uint32_t word) const {
    return owner != call_.group.rank ? room_.headers[owner][word] != 0
                                     : (word == input_view ? call_.in_views : call_.out_views)[call_.group.rank] != 0;
  }

  // Staging memory has a slot for each receiver, or one if they all get the same.
  TUTTI_DEVICE size_t slot_bytes() const {
    return call_.in_stride == 0 ? staging_bytes : staging_bytes / call_.group.size / 256 * 256;
  }
  TUTTI_DEVICE uint8_t* slot(uint32_t owner, uint32_t receiver) const {
    return channel_.arena_of(owner).staging[block_.index()][passes_ % 2] +
           (call_.in_stride == 0 ? 0 : receiver * slot_bytes());
  }

  // One shot has not heard from its peers by then, and they may still be reading the last call's staging memory. The
  // thread that sends a word of a slot is the one that later overwrites it.
  TUTTI_DEVICE uint8_t* own_slot(uint32_t receiver) const {
    if (!call_.is_one_shot) return slot(call_.group.rank, receiver);
    return reinterpret_cast<uint8_t*>(room_.shots[call_.in_stride == 0 ? call_.group.rank : receiver]);
  }

  TUTTI_DEVICE const uint8_t* own_segment(uint32_t receiver) const {
    return call_.scales ? own_slot(receiver) : at(call_.in, receiver * call_.in_stride, bytes_for(receiver));
  }

  TUTTI_DEVICE void move(uint8_t* to, const uint8_t* from, size_t bytes) const {
    if (to != from && bytes != 0) copy(to, from, bytes, thread());
  }

  TUTTI_DEVICE void stage_input() const {
    for (uint32_t receiver = 0; receiver < (call_.in_stride == 0 ? 1 : call_.group.size); ++receiver) {
      const size_t bytes = bytes_for(receiver);
      const uint8_t* from = at(call_.in, receiver * call_.in_stride, bytes);
      if (call_.scales) {
        scale(call_.type, own_slot(receiver), from, {block_.reach(call_.scalar.address, 1), call_.scalar.bits},
              bytes / element_bytes(call_.type), thread());
      } else if (call_.in_stride == 0 || receiver != call_.group.rank) {
        move(own_slot(receiver), from, bytes);
      }
    }
  }

  // Makes this rank's result from room_.operands: combined, or each sender's in its own place.
  TUTTI_DEVICE void deliver(uint8_t* to, size_t bytes) const {
    if (call_.averages_integers)
      return average(call_.type, to, room_.operands, call_.group.size, bytes / element_bytes(call_.type), thread());
    if (call_.combines) {
      return reduce({to, room_.operands, call_.group.size, bytes / element_bytes(call_.type), call_.group.size,
                     call_.type, call_.op},
                    thread());
    }
    for (uint32_t i = 0; i < call_.group.size; ++i) {
      const uint32_t sender = in_turn(i);
      if (sends(sender))
        move(to + sender * call_.out_stride, static_cast<const uint8_t*>(room_.operands[sender].data), bytes);
    }
  }

  // Ranks and blocks start with different peers, which spreads them over the links.
  TUTTI_DEVICE uint32_t in_turn(uint32_t i) const { return (call_.group.rank + block_.index() + i) % call_.group.size; }

  // ---- One shot ----

  TUTTI_DEVICE static uint64_t load_word(const uint8_t* from, size_t bytes) {
    if (bytes >= sizeof(uint64_t) && address(from) % sizeof(uint64_t) == 0)
      return load_pack<uint64_t, 1>(from, 0).elements[0];
    uint64_t word = 0;
    for (size_t i = 0; i < least(bytes, sizeof word); ++i)
      word |= uint64_t{load_pack<uint8_t, 1>(from, i).elements[0]} << 8 * i;
    return word;
  }

  TUTTI_DEVICE bool one_shot() {
    pass_bytes_ = call_.block_bytes;
    const size_t bytes = bytes_for(call_.group.rank);
    const auto lines = static_cast<uint32_t>((bytes + 7) / 8);
    if (call_.scales) {
      stage_input();
      block_.any(false);
    }
    for (uint32_t i = block_.lane(); sends(call_.group.rank) && i < call_.group.size * lines; i += block_.lanes()) {
      const uint32_t receiver = i / lines, line = i % lines;
      if (!receives(receiver)) continue;
      const uint64_t data = load_word(own_segment(receiver) + 8 * line, bytes - 8 * line);
      if (receiver == call_.group.rank && !call_.scales) room_.shots[receiver][line] = data;
      if (receiver != call_.group.rank) channel_.send_data(receiver, line, data);
    }
    for (uint32_t rank = block_.lane(); rank < call_.group.size; rank += block_.lanes())
      room_.operands[rank] = {room_.shots[rank], 1};

    bool is_complete = channel_.receive_headers(room_.headers);
    for (uint32_t i = block_.lane(); receives(call_.group.rank) && is_complete && i < call_.group.size * lines;
         i += block_.lanes()) {
      const uint32_t sender = i / lines, line = i % lines;
      if (sender != call_.group.rank && sends(sender))
        is_complete = channel_.receive_data(sender, line, room_.shots[sender][line]);
    }
    if (block_.any(!is_complete)) return false;
    if (call_.out != nullptr && bytes != 0) deliver(at(call_.out, 0, bytes), bytes);
    return true;
  }

  // ---- Pull ----

  TUTTI_DEVICE bool pull() {
    if (block_.any(!channel_.receive_headers(room_.headers))) return false;
    bool has_any_view = false;
    bool needs_staging = false;
    for (uint32_t rank = 0; rank < call_.group.size; ++rank) {
      has_any_view |= has_view(rank, input_view) || has_view(rank, output_view);
      needs_staging |= sends(rank) && !has_view(rank, input_view);
      needs_staging |= call_.sharded_bytes != 0 && !has_view(rank, output_view);
    }
    // The two halves of the staging memory alternate, so one barrier both shows a pass and frees the one before.
    for (const size_t end = least(begin_ + call_.block_bytes, call_.segment_bytes); begin_ < end; ++passes_) {
      pass_bytes_ = needs_staging ? least(slot_bytes(), end - begin_) : end - begin_;
      if (sends(call_.group.rank) && !has_view(call_.group.rank, input_view)) stage_input();
      if (!channel_.barrier()) return false;
      pull_own_segment();
      if (call_.sharded_bytes != 0) {
        if (!channel_.barrier()) return false;
        if (call_.out != nullptr) collect_shards();
      }
      begin_ += pass_bytes_;
    }
    // A rank keeps its buffers until its peers have read them.
    return !has_any_view || channel_.barrier();
  }

  TUTTI_DEVICE uint8_t* shard_of(uint32_t rank) const {
    if (!has_view(rank, output_view)) return slot(rank, rank);
    const size_t offset = rank * call_.segment_bytes;
    return rank == call_.group.rank ? at(call_.out, offset, bytes_for(rank))
                                    : in_view(rank, output_view, offset, bytes_for(rank));
  }

  TUTTI_DEVICE void pull_own_segment() const {
    const size_t bytes = bytes_for(call_.group.rank);
    if (bytes == 0 || (call_.sharded_bytes == 0 && call_.out == nullptr)) return;
    for (uint32_t sender = block_.lane(); sender < call_.group.size; sender += block_.lanes()) {
      if (!sends(sender)) continue;
      room_.operands[sender] = {sender == call_.group.rank ? own_segment(sender)
                                : has_view(sender, input_view)
                                    ? in_view(sender, input_view, call_.group.rank * call_.in_stride, bytes)
                                    : slot(sender, call_.group.rank),
                                1};
    }
    block_.any(false);
    deliver(call_.sharded_bytes != 0 ? shard_of(call_.group.rank) : at(call_.out, 0, bytes), bytes);
  }

  TUTTI_DEVICE void collect_shards() const {
    for (uint32_t i = 0; i < call_.group.size; ++i) {
      const uint32_t rank = in_turn(i);
      const size_t bytes = bytes_for(rank);
      if (bytes != 0) move(at(call_.out, rank * call_.segment_bytes, bytes), shard_of(rank), bytes);
    }
  }

  const Block& block_;
  FusedRoom& room_;
  const FusedCall& call_;
  FusedChannel<Block> channel_;
  size_t begin_;  // Of the current pass, within a segment.
  size_t pass_bytes_ = 0;
  uint32_t passes_ = 0;
};

}  // namespace tutti::kernels::gpu
