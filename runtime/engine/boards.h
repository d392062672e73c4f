// The boards of one call on one host: shared memory that a rank lends to all the others. For the holder of the turn.
//
// A call on boards goes in steps. Between two of them all ranks exchange a short message, which is checked and waited
// for like any other, and hands the boards' contents on.
#pragma once

#include "engine/short_messages.h"
#include "plan/boards.h"
#include "support/sanitizer.h"

namespace tutti {

class Boards {
 public:
  Boards(Communicator& communicator, Communicator::Turn& turn, const Signature& signature, Runner runner)
      : rank(communicator.group().rank),
        size(communicator.group().size()),
        turn_(turn),
        signature_(signature),
        messages_(communicator, turn, signature, runner),
        communicator_(communicator),
        segment_(communicator.services().mesh.segment()) {}

  const int rank;
  const int size;

  int peer_at(int hop) const { return rank + hop < size ? rank + hop : rank + hop - size; }

  // `users` will leave it, this rank among them. There may be none to spare. A board is not given back when its call
  // fails, since a peer may still write to it.
  void take_own(int users) {
    indices_[rank] = segment_.take_board(users);
    show_order_to_sanitizer();
    if (indices_[rank] != shm::no_board) users_ = users;
    // Relaxed: the flag guards no data.
    if (!has_own() && !communicator_.services().has_lacked_a_board.exchange(true, std::memory_order_relaxed)) {
      communicator_.services().log.write(Level::warn, Subsystem::shm,
                                         "This rank has no board to spare: its {} are in use, or were lost to failed "
                                         "calls. Long calls on this host take a slower path.",
                                         shm::board_count);
    }
  }
  bool has_own() const { return users_ != 0; }
  // Makes open() fail.
  void decline() { indices_[rank] = shm::no_board; }

  // The first exchange. False on all ranks where any has declined or found no board.
  template <typename Work>
  bool open(Work meanwhile) {
    exchange([&] {
      turn_.begin(signature_);
      if (has_own()) meanwhile();
    });
    const auto is_board = [](int32_t index) { return index >= 0 && index < shm::board_count; };
    if (std::all_of(indices_.begin(), indices_.begin() + size, is_board)) return true;
    if (has_own()) segment_.leave_board(indices_[rank], users_);
    return false;
  }

  template <typename Work>
  void exchange(Work meanwhile) {
    show_order_to_sanitizer();
    for (int hop = 1; hop < size; ++hop) messages_.send(peer_at(hop), bytes_of(rank), sizeof(int32_t));
    meanwhile();
    for (int hop = 1; hop < size; ++hop) messages_.receive(peer_at(hop), bytes_of(peer_at(hop)), sizeof(int32_t));
    messages_.finish();
    show_order_to_sanitizer();
    communicator_.group().check();
  }

  // Another rank's only once they are open.
  std::byte* of(int owner) const { return segment_of(owner).boards[static_cast<size_t>(indices_[owner])].data(); }
  void leave(int owner) const {
    show_order_to_sanitizer();
    segment_of(owner).leave_board(indices_[owner]);
  }

 private:
  std::byte* bytes_of(int owner) { return reinterpret_cast<std::byte*>(&indices_[owner]); }
  shm::Segment& segment_of(int owner) const { return owner == rank ? segment_ : messages_.link(owner).peer_segment(); }

  Communicator::Turn& turn_;
  const Signature& signature_;
  ShortMessages messages_;
  Communicator& communicator_;
  shm::Segment& segment_;
  int users_ = 0;
  std::array<int32_t, plan::most_board_ranks> indices_{};  // A rank that lends none says 0.
};

}  // namespace tutti
