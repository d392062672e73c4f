// Takes one flow through its slices. One thread tends it, never waits, and leaves the bytes to its block.
//
// A `Walk` is gpu/plan_walk.h or gpu/batch_walk.h. It has:
//   frame, room, tables, queues(), channel_of(flow), forwarding_of(step)
//   is_wanted(step), pieces_of(step)  A step is one message or several, or none in this window.
//   message(step, piece)              As a Slice.
//   has_turnstile(flow), enter(flow, step), leave(flow)  For a batch's flow, or each step in the network.
#pragma once

#include "gpu/mapped_queue.h"
#include "gpu/proxied_queue.h"

namespace tutti::kernels::gpu {

// As PlanStep's next_flow and flow_before.
struct Forwarding {
  uint32_t next_flow;
  uint32_t flow_before;
};

template <class Block, class Walk>
class FlowTender {
  using Phase = Cursor::Phase;
  using Kind = Move::Kind;

 public:
  TUTTI_DEVICE FlowTender(const Walk& walk, const Flow& flow, Cursor& cursor)
      : walk_(walk), flow_(flow), cursor_(cursor), channel_(walk.channel_of(flow)) {}

  TUTTI_DEVICE void start(bool has_sent_first) const {
    const Phase phase = walk_.has_turnstile(flow_) ? Phase::at_turnstile : Phase::ready;
    cursor_ = {flow_.first_step + (has_sent_first ? 1 : 0), 0, 0, phase, false};
    skip_unwanted();
  }

  // Goes as far as it can without the block. Whether anything happened; `move` then says if the block has work.
  TUTTI_DEVICE bool tend(Move& move, const Cursor* cursors, uint32_t first_flow) const {
    if (cursor_.phase == Phase::at_turnstile) {
      if (!walk_.enter(flow_, cursor_.step)) return false;
      cursor_.phase = Phase::ready;
    }
    move.inboxes = flow_.route.inboxes;
    if (move.inboxes == undecided_route) move.inboxes = read_word(walk_.frame.page_of(flow_.route.peer).route);
    if (move.inboxes == undecided_route || cursor_.phase == Phase::disagrees) return false;
    cut_slice(move);
    if (move.inboxes == proxy_route) return tend_proxied(move);
    if (flow_.is_send) {
      move.slot = mapped(move).room_for(move.slice.bytes, move.number);
      if (move.slot != nullptr) move.kind = is_short(move) ? Kind::fill_cell : Kind::fill;
    } else if (has_arrived(move)) {
      move.kind = is_short(move)                           ? Kind::drain_cell
                  : can_forward(move, cursors, first_flow) ? Kind::forward
                                                           : Kind::drain;
    }
    return move.kind != Kind::none;
  }

  // After the block has made the move, and passed a barrier.
  TUTTI_DEVICE void finish(const Move& move) const {
    const bool has_filled = move.kind == Kind::fill || move.kind == Kind::fill_cell;
    if (move.inboxes != proxy_route) {
      if (move.kind == Kind::forward) {
        const uint32_t next_flow = walk_.forwarding_of(cursor_.step).next_flow;
        onward(next_flow).publish(move.slice.stamp, move.next_number);
        walk_.room.forwarded_flow = next_flow;
      }
      has_filled ? mapped(move).publish(move.slice.stamp, move.number) : mapped(move).consume(move.number);
      return pass(move);
    }
    proxied().ask(!has_filled ? Ask::release : cursor_.phase == Phase::ready ? Ask::send : Ask::filled, move.slice);
    if (!has_filled) return pass(move);
    cursor_.phase = flow_.is_in_network ? Phase::awaits_data : Phase::awaits_send;
  }

  TUTTI_DEVICE void show_wait() const {
    // Then it waits for this rank, and the queue's words are another flow's.
    if (cursor_.phase == Phase::at_turnstile) return;
    PeerPage& page = walk_.frame.page_of(flow_.route.peer);
    if (channel_ >= collective_channels) {
      const Stamp stamp = walk_.message(cursor_.step, 0).stamp;
      write_word(page.transfers[flow_.is_send].waiting.words[1], stamp.words[1]);
      write_word(page.transfers[flow_.is_send].waiting.words[2], stamp.words[2]);
    }
    walk_.frame.show_wait(page.queues[flow_.is_send][channel_].wait, cursor_.is_shown);
  }

 private:
  TUTTI_DEVICE static bool is_short(const Move& move) { return move.slice.bytes <= short_slice_bytes; }
  TUTTI_DEVICE MappedQueue<Block> mapped(const Move& move) const {
    return {walk_.frame.block, walk_.queues(), flow_.route, move.inboxes, channel_};
  }
  TUTTI_DEVICE MappedQueue<Block> onward(uint32_t flow) const {
    const Route& route = walk_.tables.flow(flow).route;
    return {walk_.frame.block, walk_.queues(), route, route.inboxes, channel_};
  }
  TUTTI_DEVICE ProxiedQueue<Block> proxied() const { return {walk_.frame, flow_, channel_}; }

  TUTTI_DEVICE void cut_slice(Move& move) const {
    const size_t longest = move.inboxes == proxy_route ? proxy_slot_bytes : walk_.queues().layout.slot_bytes;
    const size_t offset = cursor_.slice * longest;
    Slice slice = walk_.message(cursor_.step, cursor_.piece);
    move.is_last = slice.bytes - offset <= longest;
    slice.bytes = least(longest, slice.bytes - offset);
    if (slice.from != nullptr) slice.from += offset;
    if (slice.to != nullptr) slice.to += offset;
    slice.stamp.words[0] |= Stamp::bytes().put(slice.bytes);
    const bool lacks_one = slice.from_registration == 0 || slice.to_registration == 0;
    if (!flow_.uses_buffers_in_place || (flow_.is_in_network ? lacks_one : fits_proxy_cell(slice)))
      slice.from_registration = slice.to_registration = 0;
    move.slice = slice;
  }

  TUTTI_DEVICE bool fits_proxy_cell(const Slice& slice) const {
    return is_first_channel(channel_) && slice.bytes <= walk_.queues().proxy_cell_bytes;
  }

  TUTTI_DEVICE bool has_arrived(Move& move) const {
    Stamp theirs;
    if (!mapped(move).peek(theirs, move.number)) return false;
    if (!move.slice.stamp.agrees_with(theirs)) {
      // Calls that differ in their number of blocks pair up wrongly in later channels, so only the first one tells.
      if (is_first_channel(channel_)) walk_.frame.report_disagreement(flow_.route.peer, move.slice.stamp, theirs);
      cursor_.phase = Phase::disagrees;
      return false;
    }
    move.slot = mapped(move).data_of(move.slice.bytes, move.number);
    return true;
  }

  // It never waits for the next peer, so it cannot deadlock a ring.
  TUTTI_DEVICE bool can_forward(Move& move, const Cursor* cursors, uint32_t first_flow) const {
    const Forwarding forwarding = walk_.forwarding_of(cursor_.step);
    if (forwarding.next_flow == no_index || cursor_.slice != 0 || !move.is_last) return false;
    if (forwarding.flow_before != no_index && cursors[forwarding.flow_before - first_flow].phase != Phase::done)
      return false;
    move.next_slot = onward(forwarding.next_flow).room_for(move.slice.bytes, move.next_number);
    return move.next_slot != nullptr;
  }

  TUTTI_DEVICE bool tend_proxied(Move& move) const {
    if (cursor_.phase == Phase::ready) return begin_proxied(move);
    if (!proxied().is_answered(move.slot)) return false;
    if (cursor_.phase == Phase::awaits_slot) {
      move.kind = Kind::fill;
    } else if (cursor_.phase == Phase::awaits_send) {
      pass(move);
    } else {
      // Acquire: pairs with the proxy's release of the answer.
      fence();
      if (move.slice.to_registration == 0) move.kind = Kind::drain;
      if (move.slice.to_registration != 0) pass(move);
    }
    return true;
  }

  TUTTI_DEVICE bool begin_proxied(Move& move) const {
    const Slice& slice = move.slice;
    if (flow_.is_in_network) {
      if (slice.bytes != 0) proxied().ask(Ask::reduce, slice);
      if (move.is_last && cursor_.piece + 1 == walk_.pieces_of(cursor_.step)) walk_.leave(flow_);
      cursor_.phase = slice.to_registration != 0 ? Phase::awaits_data : Phase::awaits_slot;
      if (slice.bytes == 0) pass(move);
    } else if (flow_.is_send && fits_proxy_cell(slice)) {
      move.slot = flow_.route.cell;
      move.kind = Kind::fill;
    } else {
      proxied().ask(flow_.is_send ? Ask::send : Ask::receive, slice);
      cursor_.phase = !flow_.is_send                 ? Phase::awaits_data
                      : slice.from_registration != 0 ? Phase::awaits_send
                                                     : Phase::awaits_slot;
    }
    return true;
  }

  // The slice has gone or come.
  TUTTI_DEVICE void pass(const Move& move) const {
    if (cursor_.is_shown) write_word(walk_.frame.page_of(flow_.route.peer).queues[flow_.is_send][channel_].wait, 0);
    cursor_.is_shown = false;
    cursor_.phase = Phase::ready;
    ++cursor_.slice;
    if (!move.is_last) return;
    cursor_.slice = 0;
    if (++cursor_.piece < walk_.pieces_of(cursor_.step)) return;
    if (flow_.is_in_network) cursor_.phase = Phase::at_turnstile;
    cursor_.piece = 0;
    ++cursor_.step;
    skip_unwanted();
    if (cursor_.phase == Phase::done && !flow_.is_in_network) walk_.leave(flow_);
  }

  TUTTI_DEVICE void skip_unwanted() const {
    while (cursor_.step < flow_.end_step && !walk_.is_wanted(cursor_.step)) ++cursor_.step;
    if (cursor_.step == flow_.end_step) cursor_.phase = Phase::done;
  }

  const Walk& walk_;
  const Flow& flow_;
  Cursor& cursor_;
  uint32_t channel_;
};

}  // namespace tutti::kernels::gpu
