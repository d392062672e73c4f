// One block's talk with its peers during a fused call: headers, flagged data and barriers. Each thread has its own
// copy. Waits are as in gpu/frame.h.
#pragma once

#include "gpu/frame.h"
#include "gpu/fused.h"

namespace tutti::kernels::gpu {

template <class Block>
class FusedChannel {
 public:
  TUTTI_DEVICE FusedChannel(const Block& block, FrameRoom& room, const FusedCall& call)
      : block_(block), frame_(block, call.group), room_(room), call_(call) {}

  TUTTI_DEVICE Arena& arena_of(uint32_t rank) const { return *block_.reach(call_.arenas[rank], sizeof(Arena)); }

  // For all threads.
  TUTTI_DEVICE bool begin() {
    if (block_.any(block_.lane() == 0 && !frame_.enter(call_.order, room_))) return false;
    number_ = room_.fused_calls + 1;
    return true;
  }

  // For all threads, with the same argument.
  TUTTI_DEVICE void end(bool is_complete) const {
    if (is_complete && number_ % cleaning_period < 2 && number_ >= cleaning_period) clean_inboxes();
    if (!is_complete) withdraw();
    frame_.leave_collective(is_complete, call_.order, room_, number_, call_.float_outputs, 2);
  }

  TUTTI_DEVICE void send_headers() const {
    for (uint32_t i = block_.lane(); i < size() * header_words; i += block_.lanes()) {
      const uint32_t peer = i / header_words, word = i % header_words;
      if (peer != rank()) write_line(inbox(peer, rank()).header[word], header_word(peer, word), flag());
    }
  }

  // Fills this thread's share of `headers`, which is shared memory.
  TUTTI_DEVICE bool receive_headers(uint64_t (*headers)[header_words]) const {
    for (uint32_t i = block_.lane(); i < size() * header_words; i += block_.lanes()) {
      const uint32_t peer = i / header_words, word = i % header_words;
      const uint64_t own = header_word(peer, word);
      uint64_t theirs = own;
      if (peer != rank() && !receive(peer, inbox(rank(), peer).header[word], theirs)) return false;
      if (word < Stamp::word_count && !Stamp::agree(word, own, theirs)) return report_disagreement(peer);
      headers[peer][word] = theirs;
    }
    return true;
  }

  TUTTI_DEVICE void send_data(uint32_t peer, uint32_t line, uint64_t data) const {
    write_line(inbox(peer, rank()).data[line], data, flag());
  }
  TUTTI_DEVICE bool receive_data(uint32_t peer, uint32_t line, uint64_t& data) const {
    return receive(peer, inbox(rank(), peer).data[line], data);
  }

  // For all threads. Whatever any rank's block did before it is visible to all of them afterwards.
  TUTTI_DEVICE bool barrier() {
    ++barriers_;
    block_.any(false);
    const uint32_t peer = block_.lane();
    bool is_aborted = false;
    if (peer < size() && peer != rank()) {
      release_word(channel_of(peer).barriers[rank()], mark());
      const uint64_t& reached = channel_of(rank()).barriers[peer];
      is_aborted = !wait_for(peer, [&] {
        const uint64_t value = read_word(reached);
        return value >= mark() && value != withdrawn_mark;
      });
      // Acquire: pairs with the peer's release above.
      fence();
    }
    return !block_.any(is_aborted);
  }

 private:
  // Flags repeat after 2^31 calls, so a line that smaller calls have left alone is cleared before then.
  static constexpr uint64_t cleaning_period = uint64_t{1} << 30;

  TUTTI_DEVICE uint32_t rank() const { return call_.group.rank; }
  TUTTI_DEVICE uint32_t size() const { return call_.group.size; }
  TUTTI_DEVICE uint32_t flag() const { return flag_for(number_); }
  // Grows with every barrier of every call.
  TUTTI_DEVICE uint64_t mark() const { return number_ << 24 | barriers_; }
  TUTTI_DEVICE Channel& channel_of(uint32_t owner) const { return arena_of(owner).channels[block_.index()]; }
  TUTTI_DEVICE Inbox& inbox(uint32_t owner, uint32_t sender) const {
    return channel_of(owner).inboxes[number_ % 2][sender];
  }
  TUTTI_DEVICE uint64_t header_word(uint32_t peer, uint32_t word) const {
    return word == input_view    ? call_.in_views[peer]
           : word == output_view ? call_.out_views[peer]
           : word == 0           ? room_.order_word
                                 : call_.order.stamp.words[word];
  }

  // The caller may change its buffers once the kernel has ended, so a peer that still reads them must not succeed.
  TUTTI_DEVICE void withdraw() const {
    block_.any(false);
    if (block_.lane() >= size()) return;
    write_word(channel_of(block_.lane()).barriers[rank()], withdrawn_mark);
    // Release: it comes before the NaN that fills the output.
    fence();
  }

  TUTTI_DEVICE void clean_inboxes() const {
    constexpr uint32_t line_count = shot_bytes / sizeof(uint64_t);
    for (uint32_t i = block_.lane(); i < most_fused_ranks * line_count; i += block_.lanes())
      write_line(inbox(rank(), i / line_count).data[i % line_count], 0, 0);
  }

  TUTTI_DEVICE bool receive(uint32_t peer, const Line& line, uint64_t& data) const {
    return wait_for(peer, [&] { return read_line(line, flag(), data); });
  }

  // Several lanes may wait for one peer, and one that is done clears the word of all. So each look writes it again.
  template <class Condition>
  TUTTI_DEVICE bool wait_for(uint32_t peer, Condition holds) const {
    bool is_shown = false;
    const auto word = [&]() -> uint64_t& { return frame_.page_of(peer).queues[0][block_.index()].wait; };
    const bool has_held = frame_.wait(holds, [&] {
      write_word(word(), mark());
      write_word(frame_.status().has_waits, 1);
      is_shown = true;
    });
    if (is_shown && has_held) write_word(word(), 0);
    return has_held;
  }

  // Calls that differ in their number of blocks pair up wrongly in later channels, so only the first one tells.
  TUTTI_DEVICE bool report_disagreement(uint32_t peer) const {
    if (block_.index() != 0) return frame_.await_abort();
    Stamp ours, theirs;
    TUTTI_UNROLL
    for (uint32_t word = 0; word < Stamp::word_count; ++word) {
      ours.words[word] = header_word(peer, word);
      if (!receive(peer, inbox(rank(), peer).header[word], theirs.words[word])) return false;
    }
    frame_.report_disagreement(peer, ours, theirs);
    return frame_.await_abort();
  }

  const Block& block_;
  const Frame<Block> frame_;
  FrameRoom& room_;
  const FusedCall& call_;
  uint64_t number_ = 0;  // Of this call in this channel, from 1.
  uint32_t barriers_ = 0;
};

}  // namespace tutti::kernels::gpu
