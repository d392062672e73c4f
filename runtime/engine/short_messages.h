// Carries one call's short messages in a group on one host. For the holder of the turn.
//
// A message goes straight into or out of its link's cell. One that would have to wait becomes an ordinary transfer, so
// waiting, failing and the other end are the same as on any path.
#pragma once

#include "engine/driver.h"
#include "link/shm/link.h"

namespace tutti {

class ShortMessages {
 public:
  ShortMessages(Communicator& communicator, Communicator::Turn& turn, const Signature& signature, Runner runner)
      : communicator_(communicator), signature_(signature), waiting_(turn.transfers()), runner_(runner) {
    waiting_.clear();
  }

  shm::ShmLink& link(int peer) const { return static_cast<shm::ShmLink&>(communicator_.link(Lane::collective, peer)); }

  // Messages have at most shm::inline_bytes, and their buffers must last until finish().
  [[gnu::always_inline]] void send(int peer, const std::byte* data, size_t bytes) {
    shm::ShmLink& to = link(peer);
    if (!waiting_.empty() || !to.send_at_once(signature_, data, bytes)) [[unlikely]]
      postpone({.link = &to, .from = data, .bytes = bytes, .peer = peer, .is_send = true});
  }

  // With a fold, `own` is its other operand.
  [[gnu::always_inline]] void receive(int peer, std::byte* to, size_t bytes, const std::byte* own = nullptr,
                                      const Fold& fold = {}) {
    shm::ShmLink& from = link(peer);
    const int polls = may_spin(communicator_.services(), runner_) ? polls_before_waiting : 1;
    const std::byte* data = waiting_.empty() ? from.peek_short(signature_, bytes, polls) : nullptr;
    if (data == nullptr) [[unlikely]]
      return postpone({.link = &from, .from = own, .to = to, .bytes = bytes, .fold = fold, .peer = peer});
    store_or_fold(to, data, bytes, own, fold);
    from.consume();
  }

  // Blocks until every message so far has been sent or received.
  void finish() {
    if (!waiting_.empty()) [[unlikely]]
      drive_waiting();
  }

 private:
  // A few microseconds. There is no pause between them, since one takes a third of a hand-over on Skylake.
  static constexpr int polls_before_waiting = 4096;

  [[gnu::noinline]] void postpone(Transfer transfer) {
    transfer.signature = signature_;
    transfer.turn = take_turn(*transfer.link, transfer.is_send);
    advance(waiting_.emplace_back(transfer));
  }

  [[gnu::noinline]] void drive_waiting() {
    Driver(communicator_, runner_).finish(waiting_);
    waiting_.clear();
  }

  Communicator& communicator_;
  const Signature& signature_;
  std::vector<Transfer>& waiting_;
  Runner runner_;
};

}  // namespace tutti
