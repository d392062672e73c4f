// How a block enters a call, waits in it and leaves it. Each thread has its own copy.
//
// No wait fails by itself. A thread that finds a fault writes it on the status page and waits for the abort flag, so
// the group has failed by the time that the kernel ends. A function that returns false has seen that flag.
#pragma once

#include "gpu/nan_fill.h"
#include "gpu/status.h"

namespace tutti::kernels::gpu {

// A block's shared memory.
struct FrameRoom {
  uint64_t fused_calls;  // That this block has ended.
  uint64_t order_word;
  uint64_t began_ns;
};

template <class Block>
class Frame {
 public:
  TUTTI_DEVICE Frame(const Block& own_block, const GroupView& group) : block(own_block), group_(group) {}

  const Block& block;

  TUTTI_DEVICE StatusPage& status() const { return *block.reach(group_.status, sizeof(StatusPage)); }
  TUTTI_DEVICE Ledger& ledger() const { return *block.reach(group_.ledger, sizeof(Ledger)); }
  TUTTI_DEVICE PeerPage& page_of(uint32_t peer) const {
    return *block.reach(reinterpret_cast<PeerPage*>(group_.status + 1) + peer, sizeof(PeerPage));
  }
  TUTTI_DEVICE Turnstile& turnstile(uint32_t peer, bool is_send) const {
    return *block.reach(reinterpret_cast<Turnstile*>(group_.ledger + 1) + 2 * size_t{peer} + is_send,
                        sizeof(Turnstile));
  }

  // ---- Waiting ----

  TUTTI_DEVICE bool is_aborted() const { return read_word(status().is_aborted) != 0; }
  TUTTI_DEVICE bool await_abort() const {
    while (!is_aborted()) block.pause();
    return false;
  }

  // `look` runs now and then, once the wait is long.
  template <class Condition, class Look>
  TUTTI_DEVICE bool wait(Condition holds, Look look) const {
    for (uint32_t pauses = 1; !holds(); ++pauses) {
      block.pause();
      if (pauses % Block::pauses_between_looks != 0) continue;
      if (is_aborted()) return false;
      look();
    }
    return true;
  }

  // Tells the host of a long wait, which lasts until the word is cleared.
  TUTTI_DEVICE void show_wait(uint64_t& word, bool& is_shown) const {
    if (!is_shown) write_word(word, add_to_word(ledger().shown_waits, 1) + 1);
    is_shown = true;
    write_word(status().has_waits, 1);
  }

  TUTTI_DEVICE void report_disagreement(uint32_t peer, const Stamp& ours, const Stamp& theirs) const {
    if (add_to_word(ledger().disagreements, 1) != 0) return;
    StatusPage::Disagreement& report = status().disagreement;
    TUTTI_UNROLL
    for (uint32_t word = 0; word < Stamp::word_count; ++word) {
      write_word(report.ours.words[word], ours.words[word]);
      write_word(report.theirs.words[word], theirs.words[word]);
    }
    release_word(report.peer_plus_one, peer + 1);
  }

  // ---- Entering, for one thread ----

  // A call that was given up leaves the queues in no state to be used.
  TUTTI_DEVICE bool is_sound() const { return read_word(ledger().abandonments) == 0; }
  // The host checks this for direct calls. A replay that never waits would not see the abort.
  TUTTI_DEVICE bool may_replay() const { return read_word(status().is_closed) == 0 || await_abort(); }

  TUTTI_DEVICE bool enter(const CollectiveOrder& order, FrameRoom& room) const {
    room.began_ns = block.nanoseconds();
    if (!is_sound()) return false;
    const uint64_t state = set_in_word(ledger().blocks[block.index()], 1);
    if (state % 2 != 0) {
      write_word(status().overlaps, 1);
      return await_abort();
    }
    room.fused_calls = state / 2;
    room.order_word = block.index() == 0 ? take_number(order) : 0;
    return order.direct_number != 0 || may_replay();
  }

  // ---- Leaving, for all threads ----

  // Whether this block is the last of its launch, and then whether the call has failed. By then no peer that could
  // succeed reads the outputs any more.
  TUTTI_DEVICE bool leave(bool is_complete, uint64_t& leaving_blocks, const CallCount& count, const FrameRoom& room,
                          const FloatOutput* outputs, uint32_t output_count, bool& has_failed) const {
    block.any(false);
    const bool leads = block.lane() == 0;
    if (leads && !is_complete) add_to_word(ledger().abandonments, 1);
    const bool is_last = leads && is_last_to_leave(leaving_blocks, block.count());
    uint64_t abandonments = 0;
    if (is_last) {
      // This read and the counting share one trip to memory.
      abandonments = read_word(ledger().abandonments);
      const uint64_t now = block.nanoseconds();
      count_call(ledger().sums, status().sums, count, now - least(room.began_ns, now));
    }
    has_failed = block.any(abandonments != 0);
    if (has_failed) {
      fill_with_nan(block, outputs, output_count);
      block.any(false);
      if (leads) write_word(status().abandonment, add_to_word(ledger().abandonments, 1) + 1);
    }
    return is_last;
  }

  TUTTI_DEVICE void leave_collective(bool is_complete, const CollectiveOrder& order, const FrameRoom& room,
                                     uint64_t fused_calls, const FloatOutput* outputs, uint32_t output_count) const {
    if (block.lane() == 0 && is_complete) write_word(ledger().blocks[block.index()], fused_calls << 1);
    bool has_failed = false;
    if (!leave(is_complete, ledger().leaving_blocks[order.slot], order.count, room, outputs, output_count, has_failed))
      return;
    write_word(ledger().network_turn, 0);
    if (order.direct_number == 0) {
      if (!has_failed) write_word(status().completed_replays, add_to_word(ledger().completed_replays, 1) + 1);
      return;
    }
    if (!has_failed) write_word(status().completed_direct_calls, order.direct_number);
    // The host takes the call's outcome for final once it sees this.
    release_word(status().ended_direct_calls, order.direct_number);
  }

 private:
  TUTTI_DEVICE uint64_t take_number(const CollectiveOrder& order) const {
    const uint64_t number = add_to_word(ledger().calls, 1) + 1;
    const uint64_t refusals = order.direct_number != 0 ? order.refusals : read_word(ledger().refusals);
    Line* logged = status().calls[number % logged_calls];
    write_line(logged[logged_count], order.stamp.words[1], flag_for(number));
    write_line(logged[logged_detail], order.stamp.words[2], flag_for(number));
    write_line(logged[logged_position], order.position, flag_for(number));
    write_line(logged[logged_refusals], refusals, flag_for(number));
    write_word(status().begun_calls, number);
    return Stamp::order_word(number, refusals, order.host_mark);
  }

  const GroupView& group_;
};

}  // namespace tutti::kernels::gpu
