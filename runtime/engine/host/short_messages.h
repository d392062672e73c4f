// Carries one call's short messages in a group on one host. For the holder of the turn.
//
// A message goes straight into or out of its link's cell or slot. One that would have to wait becomes an ordinary
// transfer, so waiting, failing and the other end are the same as on any path.
#pragma once

#include "engine/turn.h"
#include "link/shm/link.h"

namespace tutti {

inline shm::ShmLink& shm_link(const Turn& turn, int peer) { return static_cast<shm::ShmLink&>(turn.link(peer)); }

[[gnu::noinline]] inline void postpone_short(Turn& turn, Transfer transfer) {
  transfer.signature = turn.signature;
  advance(turn.post(transfer));
}

// Messages have at most shm::most_short_bytes, and their buffers must last until the workspace's transfers are done.
[[gnu::always_inline]] inline void send_short(Turn& turn, int peer, const std::byte* data, size_t bytes) {
  shm::ShmLink& to = shm_link(turn, peer);
  if (!turn.workspace.transfers.empty() || !to.send_at_once(turn.signature, data, bytes)) [[unlikely]]
    postpone_short(turn, {.link = &to, .from = data, .bytes = bytes, .peer = peer, .is_send = true});
}

// With a fold, `own` is its other operand.
[[gnu::always_inline]] inline void receive_short(Turn& turn, int peer, std::byte* to, size_t bytes,
                                                 const std::byte* own = nullptr, const Fold& fold = {}) {
  shm::ShmLink& from = shm_link(turn, peer);
  const std::byte* data = nullptr;
  while (turn.workspace.transfers.empty()) {
    data = from.peek_short(turn.signature, bytes, turn.polls);
    if (data != nullptr || !turn.yield_to(peer)) break;
  }
  if (data == nullptr) [[unlikely]]
    return postpone_short(turn, {.link = &from, .from = own, .to = to, .bytes = bytes, .fold = fold, .peer = peer});
  store_or_fold(to, data, bytes, own, fold);
  from.consume_short(bytes);
}

}  // namespace tutti
