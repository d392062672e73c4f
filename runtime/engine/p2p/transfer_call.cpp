#include "engine/p2p/transfer_call.h"

namespace tutti {
namespace {

// A receive from any rank looks out for the death of so many members, and else of its neighbours.
constexpr int most_members_to_watch = 16;

// In the order of the sends, each of which pairs with the next receive.
void copy_to_self(Request* first, int rank, Tally& tally) {
  Request* receive = first;
  for (Request* send = first; send != nullptr; send = send->next_in_call) {
    if (send->peer != rank || !send->is_send) continue;
    while (receive->peer != rank || receive->is_send || receive->has_ended()) receive = receive->next_in_call;
    if (send->bytes != 0) std::memmove(receive->data, send->data, send->bytes);
    send->state = receive->state = Request::State::done;
    tally.count(2 * send->bytes, 2);
  }
}

void add_possible_senders(Needs& needs, const Membership& group) {
  const int size = group.size();
  for (int distance = 1; distance < size; distance += size <= most_members_to_watch ? 1 : distance)
    needs.peers.push_back({(group.rank + distance) % size, false, 0, Needs::Fatal::death});
  needs.is_from_any_rank = true;
}

}  // namespace

Progress TransferCall::advance() noexcept {
  const std::lock_guard lock(mailbox_.mutex_);
  if (!std::exchange(has_begun_, true)) {
    ++mailbox_.waiters_;
    mailbox_.enter(first_ == nullptr ? 0 : first_->bytes);
    if (kind_ == Kind::batch) mailbox_.attempt([&] { start_batch(); });
  }
  const auto pass_ended = [&] {
    if (kind_ == Kind::closing) first_open_ = mailbox_.has_failed_ ? nullptr : mailbox_.find_unfinished();
    while (first_open_ != nullptr && first_open_->has_ended()) first_open_ = first_open_->next_in_call;
    return first_open_ == nullptr;
  };
  others_have_moved_ = !pass_ended() && mailbox_.sweep(first_open_->next_in_call == nullptr ? first_open_ : nullptr);
  if (pass_ended() || mailbox_.has_failed_) {
    leave();
    return Progress::done;
  }
  // The other requests' traffic must not put off this call's timeout.
  const uint64_t steps = sum_of_steps();
  return std::exchange(steps_, steps) != steps ? Progress::some : Progress::none;
}

// The copies come first, since a receive may overwrite their source.
void TransferCall::start_batch() {
  if (Timeline* timeline = monitor().health.timeline())
    began_ns_ = timeline->begin_call(first_->signature, monitor().group);
  copy_to_self(first_, monitor().group.rank, mailbox_.tally());
  for (const bool sends : {false, true}) {
    for (Request* request = first_; request != nullptr; request = request->next_in_call) {
      if (request->is_send == sends && request->is_queued) mailbox_.protocol_.release(*request);
    }
  }
}

uint64_t TransferCall::sum_of_steps() {
  uint64_t steps = 0;
  for (const Request* request = first_open_; request != nullptr; request = request->next_in_call) {
    steps = steps * 31 + static_cast<uint64_t>(request->state) + 1;
    if (request->state == Request::State::moving) steps += 8 * mailbox_.protocol_.peer_of(request->peer).moves;
  }
  return steps;
}

void TransferCall::leave() {
  --mailbox_.waiters_;
  mailbox_.leave();
  mailbox_.tell_waiters();
  if (kind_ != Kind::batch) return;
  if (began_ns_ != 0 && is_complete())
    monitor().health.timeline()->add_call(first_->signature, monitor().group.name, began_ns_);
  while (first_ != nullptr) mailbox_.protocol_.recycle(*std::exchange(first_, first_->next_in_call));
  // Requests may have been held behind it, and a message left halfway would hold up other groups on its connection.
  if (mailbox_.open_handles_ != 0 || mailbox_.protocol_.has_data_under_way())
    mailbox_.attempt([&] { mailbox_.stay_in_progress(); });
}

void TransferCall::prepare_to_sleep(WakeSources& sources) {
  const std::lock_guard lock(mailbox_.mutex_);
  mailbox_.attempt([&] {
    mailbox_.protocol_.look_for_stuck_sends();
    mailbox_.protocol_.prepare_to_sleep(sources);
  });
  sources.has_work |= others_have_moved_;
  // Only the doorbell tells of another thread's work, and of a new sender.
  sources.doorbell |= mailbox_.waiters_ > 1 || mailbox_.protocol_.receives_from_any_rank != 0;
}

void TransferCall::note_waiting() {
  const std::lock_guard lock(mailbox_.mutex_);
  mailbox_.timer_.note_waiting(mailbox_.tally());
}

void TransferCall::list(Needs& needs) {
  const std::lock_guard lock(mailbox_.mutex_);
  needs.call.kind = CallKind::transfer;
  if (kind_ == Kind::closing) first_open_ = mailbox_.find_unfinished();
  for (const Request* request = first_open_; request != nullptr; request = request->next_in_call) {
    if (request->has_ended()) continue;
    if (needs.peers.empty()) needs.call = request->signature;
    if (request->peer == TUTTI_ANY_RANK) return add_possible_senders(needs, monitor().group);
    const TransferProtocol::Peer& peer = mailbox_.protocol_.peer_of(request->peer);
    needs.peers.push_back({peer.rank, request->is_send, request->is_send ? peer.grants_taken : peer.messages_taken,
                           peer.link == nullptr ? Needs::Fatal::none : Needs::Fatal::any});
  }
}

void run_batch(Mailbox& mailbox, std::span<const tutti_transfer_t> batch) {
  TransferCall call(mailbox, &mailbox.hold(batch), TransferCall::Kind::batch);
  finish(call, Runner::caller);
  if (!call.is_complete()) call.monitor().group.throw_cause();
}

}  // namespace tutti
