// One block's talk with its peers during a call: headers, flagged data and barriers. Each thread has its own copy.
//
// No wait fails by itself. A thread that finds a fault writes it on the status page and waits for the abort flag, so
// the group has failed by the time that the kernel ends. A function that returns false has seen that flag.
#pragma once

#include "gpu/fused.h"
#include "gpu/nan_fill.h"

namespace tutti::kernels::gpu {

// A block's shared memory.
struct ChannelRoom {
  uint64_t call_number;
  uint64_t order_word;
};

template <class Block>
class FusedChannel {
 public:
  TUTTI_DEVICE FusedChannel(const Block& block, ChannelRoom& room, const FusedCall& call)
      : block_(block), room_(room), call_(call), status_(*block.reach(call.status, sizeof(StatusPage))) {}

  TUTTI_DEVICE Arena& arena_of(uint32_t rank) const { return *block_.reach(call_.arenas[rank], sizeof(Arena)); }

  // For all threads.
  TUTTI_DEVICE bool begin() {
    if (block_.any(block_.lane() == 0 && !claim())) return false;
    number_ = room_.call_number;
    return true;
  }

  // For all threads, with the same argument. The last block to come here ends the call. By then no peer that could
  // succeed reads the output any more.
  TUTTI_DEVICE void end(bool is_complete) const {
    if (is_complete && number_ % cleaning_period < 2) clean_inboxes();
    block_.any(false);
    Arena& own = arena_of(call_.rank);
    const bool is_last = block_.lane() == 0 && leave(own, is_complete);
    const bool has_failed = block_.any(is_last && read_word(own.abandoned_blocks) != 0);
    if (has_failed) {
      fill_with_nan(block_, call_.float_outputs, 2);
      block_.any(false);
    }
    if (is_last) report_end(own, has_failed);
  }

  TUTTI_DEVICE void send_headers() const {
    for (uint32_t i = block_.lane(); i < call_.size * header_words; i += block_.lanes()) {
      const uint32_t peer = i / header_words, word = i % header_words;
      if (peer != call_.rank) write_line(inbox(peer, call_.rank).header[word], header_word(peer, word), flag());
    }
  }

  // Fills this thread's share of `headers`, which is shared memory.
  TUTTI_DEVICE bool receive_headers(uint64_t (*headers)[header_words]) const {
    for (uint32_t i = block_.lane(); i < call_.size * header_words; i += block_.lanes()) {
      const uint32_t peer = i / header_words, word = i % header_words;
      const uint64_t own = header_word(peer, word);
      uint64_t theirs = own;
      if (peer != call_.rank && !receive(peer, inbox(call_.rank, peer).header[word], theirs)) return false;
      if (!agree(word, own, theirs)) return report_disagreement(peer);
      headers[peer][word] = theirs;
    }
    return true;
  }

  TUTTI_DEVICE void send_data(uint32_t peer, uint32_t line, uint64_t data) const {
    write_line(inbox(peer, call_.rank).data[line], data, flag());
  }
  TUTTI_DEVICE bool receive_data(uint32_t peer, uint32_t line, uint64_t& data) const {
    return receive(peer, inbox(call_.rank, peer).data[line], data);
  }

  // For all threads. Whatever any rank's block did before it is visible to all of them afterwards.
  TUTTI_DEVICE bool barrier() {
    ++barriers_;
    block_.any(false);
    fence_if_signalling();
    for (uint32_t peer = block_.lane(); peer < call_.size; peer += block_.lanes()) {
      if (peer != call_.rank) write_word(channel_of(peer).barriers[call_.rank], mark());
    }
    bool is_aborted = false;
    for (uint32_t peer = block_.lane(); peer < call_.size && !is_aborted; peer += block_.lanes()) {
      const uint64_t& reached = channel_of(call_.rank).barriers[peer];
      is_aborted = peer != call_.rank && !wait_for(peer, [&] {
                     const uint64_t value = read_word(reached);
                     return value >= mark() && value != withdrawn_mark;
                   });
    }
    fence_if_signalling();
    return !block_.any(is_aborted);
  }

 private:
  // Flags repeat after 2^31 calls, so a line that smaller calls have left alone is cleared before then.
  static constexpr uint64_t cleaning_period = uint64_t{1} << 30;

  TUTTI_DEVICE uint32_t flag() const { return static_cast<uint32_t>(number_) | 1U << 31; }
  // Grows with every barrier of every call.
  TUTTI_DEVICE uint64_t mark() const { return number_ << 24 | barriers_; }
  TUTTI_DEVICE Channel& channel_of(uint32_t rank) const { return arena_of(rank).channels[block_.index()]; }
  TUTTI_DEVICE Inbox& inbox(uint32_t owner, uint32_t sender) const {
    return channel_of(owner).inboxes[number_ % 2][sender];
  }
  TUTTI_DEVICE uint64_t header_word(uint32_t peer, uint32_t word) const {
    return word == input_view    ? call_.in_views[peer]
           : word == output_view ? call_.out_views[peer]
                                 : signature_word(word);
  }
  TUTTI_DEVICE uint64_t signature_word(uint32_t word) const {
    return word == word_of_order ? room_.order_word : call_.signature[word];
  }
  TUTTI_DEVICE static bool agree(uint32_t word, uint64_t own, uint64_t theirs) {
    if (word >= signature_words || theirs == own) return true;
    if (word == word_of_position) return theirs == 0 || own == 0;
    return word == word_of_order && (own ^ theirs) >> refusal_shift == 0 &&
           (uint32_t(own) == 0 || uint32_t(theirs) == 0);
  }
  TUTTI_DEVICE bool is_replay() const { return call_.blocks_after == 0; }
  TUTTI_DEVICE void fence_if_signalling() const {
    if (block_.lane() < call_.size) fence();
  }

  TUTTI_DEVICE bool claim() const {
    // Blocks could find different numbers of refusals, so only the first looks.
    room_.order_word = block_.index() != 0 ? 0
                       : is_replay()       ? read_word(arena_of(call_.rank).refusals) << refusal_shift
                                           : call_.signature[word_of_order];
    const uint64_t& ended = arena_of(call_.rank).reported_blocks;
    if (call_.blocks_before != 0) {
      if (!wait_for(call_.rank, [&] { return read_word(ended) >= call_.blocks_before; })) return false;
      fence();
    }
    const uint64_t state = set_in_word(channel_of(call_.rank).state, 1);
    if (state % 2 != 0) {
      write_word(status_.overlaps, 1);
      return await_abort();
    }
    room_.call_number = state / 2 + 1;
    if (block_.index() == 0) write_word(status_.begun_calls, state / 2 + 1);
    return true;
  }

  // Whether this block is the last of its launch.
  TUTTI_DEVICE bool leave(Arena& own, bool is_complete) const {
    if (is_complete) {
      write_word(channel_of(call_.rank).state, number_ << 1);
    } else {
      withdraw(own);
    }
    return is_last_to_leave(own.leaving_blocks[call_.slot], block_.count());
  }

  TUTTI_DEVICE void report_end(Arena& own, bool has_failed) const {
    if (has_failed) {
      count_abandoned(own);
    } else if (is_replay()) {
      write_word(status_.completed_replays, add_to_word(own.completed_replays, 1) + 1);
    } else {
      write_word(status_.completed_direct_calls, call_.direct_number);
    }
    if (is_replay() || add_to_word(own.ended_blocks, block_.count()) + block_.count() != call_.blocks_after) return;
    // A call on another stream may be waiting for this count, with no kernel boundary to order them.
    fence();
    write_word(status_.ended_blocks, call_.blocks_after);
    write_word(status_.gate, call_.blocks_after);
    release_word(own.reported_blocks, call_.blocks_after);
  }

  // The caller may change its buffers once the kernel has ended, so a peer that still reads them must not succeed.
  TUTTI_DEVICE void withdraw(Arena& own) const {
    for (uint32_t peer = 0; peer < call_.size; ++peer)
      write_word(channel_of(peer).barriers[call_.rank], withdrawn_mark);
    set_in_word(channel_of(call_.rank).state, 1);
    count_abandoned(own);
  }

  TUTTI_DEVICE void count_abandoned(Arena& own) const {
    release_word(status_.abandoned_blocks, add_to_word(own.abandoned_blocks, 1) + 1);
  }

  TUTTI_DEVICE void clean_inboxes() const {
    constexpr uint32_t line_count = shot_bytes / sizeof(uint64_t);
    for (uint32_t i = block_.lane(); i < most_fused_ranks * line_count; i += block_.lanes()) {
      write_line(inbox(call_.rank, i / line_count).data[i % line_count], 0, 0);
    }
  }

  TUTTI_DEVICE bool receive(uint32_t peer, const Line& line, uint64_t& data) const {
    return wait_for(peer, [&] { return read_line(line, flag(), data); });
  }

  template <class Condition>
  TUTTI_DEVICE bool wait_for(uint32_t peer, Condition holds) const {
    bool is_shown = false;
    for (uint32_t pauses = 1; !holds(); ++pauses) {
      block_.pause();
      if (pauses % Block::pauses_between_looks != 0) continue;
      if (read_word(status_.aborted) != 0) return false;
      if (peer == call_.rank) continue;
      show_call();
      release_word(status_.waits[block_.index()][peer], mark());
      is_shown = true;
    }
    if (is_shown) write_word(status_.waits[block_.index()][peer], 0);
    return true;
  }

  TUTTI_DEVICE void show_call() const {
    for (uint32_t word = 0; word < (block_.index() == 0 ? signature_words : word_of_order); ++word)
      write_word(status_.call[word], signature_word(word));
  }

  // Calls that differ in their number of blocks pair up wrongly in later channels, so only the first one's word counts.
  TUTTI_DEVICE bool report_disagreement(uint32_t peer) const {
    if (block_.index() != 0) return await_abort();
    for (uint32_t word = 0; word < signature_words; ++word) {
      uint64_t theirs = 0;
      if (!receive(peer, inbox(call_.rank, peer).header[word], theirs)) return false;
      write_word(status_.theirs[peer][word], theirs);
    }
    show_call();
    release_word(status_.disagrees[peer], 1);
    return await_abort();
  }

  TUTTI_DEVICE bool await_abort() const {
    while (read_word(status_.aborted) == 0) block_.pause();
    return false;
  }

  const Block& block_;
  ChannelRoom& room_;
  const FusedCall& call_;
  StatusPage& status_;
  uint64_t number_ = 0;  // Of this call in this channel, from 1.
  uint32_t barriers_ = 0;
};

}  // namespace tutti::kernels::gpu
