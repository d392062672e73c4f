// The boards of one call on one host: shared memory that a rank lends to all the others. For the holder of the turn.
//
// A call on boards goes in steps. Between two of them ranks exchange short messages, which are checked and waited for
// like any others, and hand the boards' contents on.
#pragma once

#include "engine/host/short_messages.h"
#include "plan/boards.h"
#include "support/sanitizer.h"

namespace tutti {

class Boards {
 public:
  explicit Boards(Turn& turn)
      : rank(turn.group().rank),
        size(turn.group().size()),
        turn_(turn),
        segment_(turn.workspace.links.mesh.segment()) {}

  const int rank;
  const int size;

  int peer_at(int hop) const { return rank + hop < size ? rank + hop : rank + hop - size; }

  // `users` will leave it, this rank among them. There may be none to spare. The board of a call that fails stays
  // lent, since a peer may still write to it, until every member has destroyed the group or has gone.
  void take_own(int users) {
    indices_[rank] = segment_.take_board(turn_.group().id, users);
    if (indices_[rank] == shm::no_board) [[unlikely]] {
      turn_.workspace.links.mesh.reclaim_shared_memory();
      indices_[rank] = segment_.take_board(turn_.group().id, users);
    }
    show_order_to_sanitizer();
    if (indices_[rank] != shm::no_board) users_ = users;
    if (!has_own() && turn_.workspace.links.mesh.note_lack_of_a_board()) {
      turn_.workspace.log.write(Level::warn, Subsystem::shm,
                                "This rank has no board to spare: its {} are in use, or held by failed groups that "
                                "some member has not destroyed. Meanwhile long calls on this host take a slower path.",
                                shm::board_count);
    }
  }
  // Calls that do not wait for their readers would otherwise take one board after another.
  bool has_its_share() const {
    int32_t loans = 0;
    for (int32_t index = 0; index < shm::board_count; ++index)
      loans += segment_.is_lent_to(turn_.group().id, index) ? 1 : 0;
    return loans >= shm::most_boards_of_a_group;
  }
  bool has_own() const { return users_ != 0; }
  // Makes end_exchange() fail.
  void decline() { indices_[rank] = shm::no_board; }

  // It is over once the workspace's transfers are done. A rank tells a peer where `tells(rank, peer)`.
  template <typename Tells, typename Work>
  void begin_exchange(Tells tells, Work meanwhile) {
    show_order_to_sanitizer();
    for (int hop = 1; hop < size; ++hop) {
      if (const int peer = peer_at(hop); tells(rank, peer)) send_short(turn_, peer, bytes_of(rank), sizeof(int32_t));
    }
    turn_.begin();
    meanwhile();
    for (int hop = 1; hop < size; ++hop) {
      if (const int peer = peer_at(hop); tells(peer, rank)) receive_short(turn_, peer, bytes_of(peer), sizeof(int32_t));
    }
  }

  // After so many exchanges: whether the next step can follow at once. Now and then the caller must look at the group.
  bool may_go_on(size_t exchanges) const { return turn_.workspace.transfers.empty() && exchanges % 4 != 0; }

  // False on all ranks, after the first exchange, where any has declined or found no board.
  bool end_exchange() {
    show_order_to_sanitizer();
    if (std::exchange(is_open_, true)) return true;
    const auto is_board = [](int32_t index) { return index >= 0 && index < shm::board_count; };
    was_declined_ = !std::all_of(indices_.begin(), indices_.begin() + size, is_board);
    if (was_declined_ && has_own()) segment_.leave_board(indices_[rank], users_);
    return !was_declined_;
  }
  // Then no input has changed.
  bool was_declined() const { return was_declined_; }

  // Another rank's only after the first exchange.
  std::byte* of(int owner) const { return segment_of(owner).boards[static_cast<size_t>(indices_[owner])].data(); }
  void write(std::byte* to, const std::byte* from, size_t bytes) const {
    turn_.workspace.board_writer.write(to, from, bytes);
  }
  void leave(int owner) const {
    show_order_to_sanitizer();
    segment_of(owner).leave_board(indices_[owner]);
  }

 private:
  std::byte* bytes_of(int owner) { return reinterpret_cast<std::byte*>(&indices_[owner]); }
  shm::Segment& segment_of(int owner) const { return owner == rank ? segment_ : shm_link(turn_, owner).peer_segment(); }

  Turn& turn_;
  shm::Segment& segment_;
  int users_ = 0;
  bool is_open_ = false;
  bool was_declined_ = false;
  std::array<int32_t, plan::most_board_ranks> indices_{};  // A rank that lends none says 0.
};

}  // namespace tutti
