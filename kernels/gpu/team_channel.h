// One block's talk with its peers during a call: headers, flagged data and barriers. Each thread has its own copy.
//
// No wait fails by itself. A thread that finds a fault writes it on the board and waits for the abort flag, so the
// group has failed by the time that the kernel ends. A function that returns false has seen that flag.
#pragma once

#include "gpu/team.h"

namespace tutti::kernels::gpu {

template <class Block>
class TeamChannel {
 public:
  TUTTI_DEVICE TeamChannel(const Block& block, const TeamCall& call)
      : block_(block), call_(call), board_(*block.reach(call.board, sizeof(Board))) {}

  TUTTI_DEVICE Window& window_of(uint32_t rank) const { return *block_.reach(call_.windows[rank], sizeof(Window)); }

  // For all threads. `number` is a word of shared memory.
  TUTTI_DEVICE bool begin(uint64_t& number) {
    if (block_.any(block_.lane() == 0 && !claim(number))) return false;
    number_ = number;
    return true;
  }

  // For all threads, with the same argument.
  TUTTI_DEVICE void end(bool is_complete) const {
    if (is_complete && number_ % kCleaningPeriod < 2) clean_inboxes();
    block_.any(false);
    if (block_.lane() != 0) return;
    Window& own = window_of(call_.rank);
    if (!is_complete) withdraw(own);
    // A call on another stream may be waiting for this count, with no kernel boundary to order them.
    if (call_.blocks_after != 0) fence();
    if (is_complete) write_word(channel_of(call_.rank).state, number_ << 1);
    if (call_.blocks_after == 0) return;
    fence();
    if (add_to_word(own.ended_blocks, 1) + 1 != call_.blocks_after) return;
    fence();
    write_word(board_.ended_blocks, call_.blocks_after);
    write_word(board_.gate, call_.blocks_after);
    release_word(own.reported_blocks, call_.blocks_after);
  }

  TUTTI_DEVICE void send_headers() const {
    for (uint32_t i = block_.lane(); i < call_.size * kHeaderWords; i += block_.lanes()) {
      const uint32_t peer = i / kHeaderWords, word = i % kHeaderWords;
      if (peer != call_.rank) write_line(inbox(peer, call_.rank).header[word], header_word(peer, word), flag());
    }
  }

  // Fills this thread's share of `headers`, which is shared memory.
  TUTTI_DEVICE bool receive_headers(uint64_t (*headers)[kHeaderWords]) const {
    for (uint32_t i = block_.lane(); i < call_.size * kHeaderWords; i += block_.lanes()) {
      const uint32_t peer = i / kHeaderWords, word = i % kHeaderWords;
      const uint64_t own = header_word(peer, word);
      uint64_t theirs = own;
      if (peer != call_.rank && !receive(peer, inbox(call_.rank, peer).header[word], theirs)) return false;
      const bool agrees = word >= kSignatureWords || theirs == own || (word == 0 && (theirs == 0 || own == 0));
      if (!agrees) return report_disagreement(peer);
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
                     return value >= mark() && value != kWithdrawn;
                   });
    }
    fence_if_signalling();
    return !block_.any(is_aborted);
  }

 private:
  // Flags repeat after 2^31 calls, so a line that smaller calls have left alone is cleared before then.
  static constexpr uint64_t kCleaningPeriod = uint64_t{1} << 30;

  TUTTI_DEVICE uint32_t flag() const { return static_cast<uint32_t>(number_) | 1U << 31; }
  // Grows with every barrier of every call.
  TUTTI_DEVICE uint64_t mark() const { return number_ << 24 | barriers_; }
  TUTTI_DEVICE Channel& channel_of(uint32_t rank) const { return window_of(rank).channels[block_.index()]; }
  TUTTI_DEVICE Inbox& inbox(uint32_t owner, uint32_t sender) const {
    return channel_of(owner).inboxes[number_ % 2][sender];
  }
  TUTTI_DEVICE uint64_t header_word(uint32_t peer, uint32_t word) const {
    return word == kInputView    ? call_.in_views[peer]
           : word == kOutputView ? call_.out_views[peer]
                                 : call_.signature[word];
  }
  TUTTI_DEVICE void fence_if_signalling() const {
    if (block_.lane() < call_.size) fence();
  }

  TUTTI_DEVICE bool claim(uint64_t& number) const {
    const uint64_t& ended = window_of(call_.rank).reported_blocks;
    if (call_.blocks_before != 0) {
      if (!wait_for(call_.rank, [&] { return read_word(ended) >= call_.blocks_before; })) return false;
      fence();
    }
    const uint64_t state = set_in_word(channel_of(call_.rank).state, 1);
    if (state % 2 != 0) {
      write_word(board_.overlaps, 1);
      return await_abort();
    }
    number = state / 2 + 1;
    if (block_.index() == 0) write_word(board_.begun_calls, number);
    return true;
  }

  // The caller may change its buffers once the kernel has ended, so a peer that still reads them must not succeed.
  TUTTI_DEVICE void withdraw(Window& own) const {
    for (uint32_t peer = 0; peer < call_.size; ++peer) write_word(channel_of(peer).barriers[call_.rank], kWithdrawn);
    set_in_word(channel_of(call_.rank).state, 1);
    release_word(board_.abandoned_blocks, add_to_word(own.abandoned_blocks, 1) + 1);
  }

  TUTTI_DEVICE void clean_inboxes() const {
    constexpr uint32_t kLines = kShotBytes / sizeof(uint64_t);
    for (uint32_t i = block_.lane(); i < kTeamRanks * kLines; i += block_.lanes()) {
      write_line(inbox(call_.rank, i / kLines).data[i % kLines], 0, 0);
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
      if (pauses % Block::kPausesBetweenLooks != 0) continue;
      if (read_word(board_.aborted) != 0) return false;
      if (peer == call_.rank) continue;
      show_call();
      release_word(board_.waits[block_.index()][peer], mark());
      is_shown = true;
    }
    if (is_shown) write_word(board_.waits[block_.index()][peer], 0);
    return true;
  }

  TUTTI_DEVICE void show_call() const {
    for (uint32_t word = 0; word < kSignatureWords; ++word) write_word(board_.call[word], call_.signature[word]);
  }

  // Calls that differ in their number of blocks pair up wrongly in later channels, so only the first one's word counts.
  TUTTI_DEVICE bool report_disagreement(uint32_t peer) const {
    if (block_.index() != 0) return await_abort();
    for (uint32_t word = 0; word < kSignatureWords; ++word) {
      uint64_t theirs = 0;
      if (!receive(peer, inbox(call_.rank, peer).header[word], theirs)) return false;
      write_word(board_.theirs[peer][word], theirs);
    }
    show_call();
    release_word(board_.disagrees[peer], 1);
    return await_abort();
  }

  TUTTI_DEVICE bool await_abort() const {
    while (read_word(board_.aborted) == 0) block_.pause();
    return false;
  }

  const Block& block_;
  const TeamCall& call_;
  Board& board_;
  uint64_t number_ = 0;  // Of this call in this channel, from 1.
  uint32_t barriers_ = 0;
};

}  // namespace tutti::kernels::gpu
