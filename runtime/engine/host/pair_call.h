// The shortcut of a short blocking call on two ranks that has been made before. It needs no Turn, as long as nothing is
// unusual and the peer's message comes soon. Otherwise a HostCollective takes over.
#pragma once

#include "engine/turn.h"
#include "link/shm/link.h"

namespace tutti {

enum class PairCall : uint8_t { not_begun, has_sent, complete };

[[gnu::always_inline]] inline PairCall try_pair_call(Workspace& workspace, const Call& call, const Ticket& ticket) {
  GroupState& group = workspace.monitor.group;
  if (group.size() != 2 || group.has_failed() || !workspace.sequencer.has_come(ticket)) return PairCall::not_begun;
  const Decision* decision = workspace.plans.find_recent(call);
  // Acquire: pairs with the release in Links::open().
  Link* open_link = group.links().at(Lane::collective, 1 - group.rank).load(std::memory_order_acquire);
  if (decision == nullptr || !decision->pair || open_link == nullptr || workspace.monitor.health.timeline() != nullptr)
    return PairCall::not_begun;
  auto& link = static_cast<shm::ShmLink&>(*open_link);
  const auto shift = static_cast<uint32_t>(std::countr_zero(type_bytes(call.type)));
  const size_t bytes = call.count << shift;
  const auto [send, copy, receive, folds] = *decision->pair;
  const Signature signature = signature_of(call, ticket);
  if (send.is_made && !link.send_at_once(signature, call.in + send.from * bytes, bytes)) return PairCall::not_begun;

  group.counters.begin_collective(signature, bytes_of(signature, 2));
  group.note_begun(signature);
  if (copy.is_made && !call.in_place) copy_short(call.out + copy.to * bytes, call.in + copy.from * bytes, bytes);
  if (receive.is_made) {
    const std::byte* data = link.peek_short(signature, bytes, workspace.monitor.progress.pace.polls_of_caller());
    if (data == nullptr) [[unlikely]]
      return PairCall::has_sent;
    store_or_fold(call.out + receive.to * bytes, data, bytes, folds ? call.in + receive.from * bytes : nullptr,
                  {folds ? decision->reduce : nullptr, 1, 1, 2, shift});
    link.consume_short(bytes);
  }
  if (send.is_made) link.prepare_to_send(bytes);
  group.counters.complete_collective();
  group.note_completed(signature.sequence);
  workspace.sequencer.end_turn(ticket, true, true);
  return PairCall::complete;
}

}  // namespace tutti
