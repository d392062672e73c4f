// One thread's use of a queue to a peer whose GPU this one maps. See gpu/queues.h. Nothing here waits.
#pragma once

#include "gpu/slice.h"

namespace tutti::kernels::gpu {

template <class Block>
class MappedQueue {
 public:
  TUTTI_DEVICE MappedQueue(const Block& block, const QueueView& view, const Route& route, uint64_t inboxes,
                           uint32_t channel)
      : block_(block), view_(view), route_(route), inboxes_(pointer_in(inboxes)), channel_(channel) {}

  // ---- Sending ----

  // Where the next slice goes, once there is room. Numbers start at 0.
  TUTTI_DEVICE uint8_t* room_for(size_t bytes, uint64_t& number) const {
    const bool is_short = bytes <= short_slice_bytes;
    number = read_word(own().sent);
    if (number - read_word(own().consumed) >= (is_short ? queue_cells : queue_slots)) return nullptr;
    return is_short ? inboxes_ + cell_offset(route_.own_inbox, number)
                    : inboxes_ + view_.layout.slot_offset(route_.own_inbox, channel_, number);
  }

  // After a barrier that follows the filling.
  TUTTI_DEVICE void publish(const Stamp& stamp, uint64_t number) const {
    // Release: pairs with the fence in data_of().
    if (Stamp::bytes().of(stamp.words[0]) > short_slice_bytes) fence();
    Queue::Cell& cell = theirs().cells[number % queue_cells];
    TUTTI_UNROLL
    for (uint32_t word = 0; word < Stamp::word_count; ++word)
      write_line(cell.stamp[word], stamp.words[word], flag_for(number));
    write_word(own().sent, number + 1);
  }

  // ---- Receiving ----

  TUTTI_DEVICE bool peek(Stamp& stamp, uint64_t& number) const {
    number = read_word(own().received);
    const Queue::Cell& cell = own().cells[number % queue_cells];
    bool has_come = true;
    TUTTI_UNROLL
    for (uint32_t word = 0; word < Stamp::word_count; ++word)
      has_come &= read_line(cell.stamp[word], flag_for(number), stamp.words[word]);
    return has_come;
  }

  TUTTI_DEVICE uint8_t* data_of(size_t bytes, uint64_t number) const {
    if (bytes <= short_slice_bytes) return view_.inboxes + cell_offset(route_.peer_inbox, number);
    // Acquire: pairs with the fence in publish().
    fence();
    return view_.inboxes + view_.layout.slot_offset(route_.peer_inbox, channel_, number);
  }

  // After a barrier that follows the draining. Its loads have returned by then, so this needs no fence.
  TUTTI_DEVICE void consume(uint64_t number) const {
    if (number % cleaning_period < queue_cells && number >= cleaning_period) clean(number);
    write_word(own().received, number + 1);
    write_word(theirs().consumed, number + 1);
  }

 private:
  // Flags repeat after 2^31 slices, so a line that shorter ones have left alone is cleared before then.
  static constexpr uint64_t cleaning_period = uint64_t{1} << 30;

  TUTTI_DEVICE void clean(uint64_t number) const {
    TUTTI_NO_UNROLL
    for (Line& line : own().cells[number % queue_cells].data) write_line(line, 0, 0);
    // Release: the peer's next use of the cell comes after this.
    fence();
  }

  TUTTI_DEVICE size_t cell_offset(uint32_t inbox, uint64_t number) const {
    return InboxLayout::queue_offset(inbox, channel_) + number % queue_cells * sizeof(Queue::Cell);
  }
  TUTTI_DEVICE Queue& queue_in(uint8_t* inboxes, uint32_t inbox) const {
    return *block_.reach(reinterpret_cast<Queue*>(inboxes + InboxLayout::queue_offset(inbox, channel_)), sizeof(Queue));
  }
  TUTTI_DEVICE Queue& own() const { return queue_in(view_.inboxes, route_.peer_inbox); }
  TUTTI_DEVICE Queue& theirs() const { return queue_in(inboxes_, route_.own_inbox); }

  const Block& block_;
  const QueueView& view_;
  const Route& route_;
  uint8_t* inboxes_;
  uint32_t channel_;
};

}  // namespace tutti::kernels::gpu
