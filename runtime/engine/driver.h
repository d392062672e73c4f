// Moves a set of transfers forward together until all are done, so that bounded buffers cannot deadlock them.
// Each transfer needs its link and its turn on that link.
#pragma once

#include <span>

#include "engine/waiter.h"

namespace tutti {

// Gives a transfer of the collective lane its place in its link's order.
inline uint64_t take_turn(Link& link, bool is_send) {
  // Relaxed: only the holder of the group's turn uses this lane.
  std::atomic<uint64_t>& issued = (is_send ? link.sends : link.receives).issued;
  const uint64_t turn = issued.load(std::memory_order_relaxed);
  issued.store(turn + 1, std::memory_order_relaxed);
  return turn;
}

class Driver {
 public:
  Driver(Communicator& communicator, Runner runner) : communicator_(communicator), waiter_(communicator, runner) {}

  // Gets the sends under way without waiting.
  void start(std::span<Transfer> transfers) {
    for (Transfer& transfer : transfers) {
      if (transfer.is_send && !transfer.done) advance(transfer);
    }
  }

  void finish(std::span<Transfer> transfers) {
    for (;;) {
      while (!transfers.empty() && transfers.front().done) transfers = transfers.subspan(1);
      if (transfers.empty()) return;
      bool progressed = false;
      for (Transfer& transfer : transfers) progressed |= !transfer.done && advance(transfer) != Progress::none;
      if (progressed) {
        waiter_.note_progress();
        communicator_.group().check();
      } else {
        waiter_.pause(transfers);
      }
    }
  }

  // Call it in a catch block. Fails the group with the exception being handled, frees the buffers of the unfinished
  // transfers, and throws the group's first cause.
  [[noreturn]] void give_up(const Signature& call, std::span<Transfer> transfers);

 private:
  Communicator& communicator_;
  Waiter waiter_;
};

}  // namespace tutti
