// Moves the slices of all of a group's queues to and from one peer, over one link. It knows nothing of plans. For the
// proxy's thread, and nothing blocks.
//
// Whatever is sent can be taken off the link at once, so no queue is ever in another's way:
// - A short slice on a first channel goes to one of the peer's cells, for which the sender has credit.
// - Any other goes only after the receiver has granted it a place. While slots are plenty the receiver grants as soon
//   as its kernel asks, and else once the sender has offered the slice too. Offers and grants carry the stamp, so
//   calls that differ are found before their data moves.
#pragma once

#include "engine/gpu/proxy/request.h"

namespace tutti {

class PeerProxy {
 public:
  PeerProxy(Link& link, ProxyMemory& memory, int peer, std::optional<Disagreement>& disagreement);

  bool is_attended = false;  // For its owner.

  void take(const KernelRequest& request);
  // Whether anything moved.
  bool advance();
  bool is_idle() const { return open_.empty() && sends_.empty() && receives_.empty(); }
  // As Link::try_abandon. Afterwards the link uses no buffer.
  bool try_abandon(bool is_overdue) noexcept;

 private:
  enum class Say : uint8_t { credit, offer, grant, short_slice, long_slice };
  enum class State : uint8_t { idle, asked, with_kernel, ready, on_link };

  struct Queue {
    State state = State::idle;
    KernelRequest request{};
    ProxyPlace place;
    bool has_slot = false;
    std::optional<Stamp> other_end;  // Its grant of a send, or its offer of a receive.
  };
  // Those of a first channel.
  struct Cells {
    uint32_t credit = 0;
    uint32_t owed = 0;
    // Counts of what has begun to arrive, has landed and was taken out.
    uint32_t arrived = 0;
    uint32_t landed = 0;
    uint32_t taken = 0;
    std::array<Stamp, arrival_cells> stamps{};
  };

  Queue& queue_of(bool is_send, uint32_t channel) { return queues_[is_send ? 1 : 0][channel]; }
  Cells& cells_of(uint32_t channel) { return cells_[channel == 0 ? 0 : 1]; }
  ProxyPlace cell(uint32_t channel, size_t index) const;
  bool is_short(const KernelRequest& request) const;
  bool agrees(const Queue& queue, const Stamp& theirs);

  bool advance_send(Queue& queue);
  bool advance_receive(Queue& queue);
  void end(Queue& queue);

  void say(Say what, uint32_t channel, Stamp stamp, const ProxyPlace& data = {});
  void give_credit(uint32_t channel, uint32_t cells);
  bool advance_sends();
  bool advance_receives();
  void hear(const Signature& header);

  Link& link_;
  ProxyMemory& memory_;
  ProxyMemory::Pools& pools_;
  int peer_;
  std::optional<Disagreement>& disagreement_;

  std::array<std::array<Queue, kernels::gpu::channel_count>, 2> queues_{};
  std::array<Cells, 2> cells_{};
  std::vector<Queue*> open_;
  // Links keep no pointer to a transfer between calls.
  std::vector<Transfer> sends_;
  std::vector<Transfer> receives_;
};

}  // namespace tutti
