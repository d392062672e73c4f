#include "engine/p2p/protocol.h"

#include <algorithm>

namespace tutti {
namespace {

using Word = MailboxDirectory::Word;

constexpr size_t credit_of_all_peers = 64 << 20;
constexpr size_t most_credit = 4 << 20;
constexpr size_t least_credit = 64 << 10;
// A spare request keeps a copy's memory up to this size.
constexpr size_t most_kept_bytes = 1024;
// Between two looks at the other peers.
constexpr int most_messages_at_once = 64;

constexpr Duration time_to_count_as_stuck = 1ms;
constexpr Duration time_to_read_for_the_stuck = 100ms;
constexpr Duration time_to_tell_again = 1s;

constexpr Signature any_transfer{.kind = CallKind::transfer};

size_t cost_of_message(size_t bytes) { return bytes + sizeof(Request); }

Request& pop(RequestList& list) {
  Request& first = list.front();
  list.pop_front();
  return first;
}

// Only this mailbox writes to the counters of its links, which the watchdog reads.
void count_up(std::atomic<uint64_t>& counter, int change = 1) {
  counter.store(counter.load(std::memory_order_relaxed) + static_cast<uint64_t>(change), std::memory_order_relaxed);
}

// Clearing a whole Transfer for each message would take longer than sending a short one.
void load(Transfer& transfer, const Signature& signature, Form form, std::byte* data, size_t bytes) {
  transfer.signature = signature;
  transfer.signature.op = static_cast<uint8_t>(form);
  transfer.from = transfer.to = data;
  transfer.bytes = bytes;
  transfer.moved = 0;
  transfer.begun = transfer.done = false;
}

}  // namespace

TransferProtocol::TransferProtocol(GroupState& group, Links& links, MailboxDirectory& directory)
    : group_(group),
      links_(links),
      directory_(directory),
      full_credit_(std::clamp(credit_of_all_peers / group.world_ranks.size(), least_credit, most_credit)),
      subject_(&any_transfer) {}

// ---- Requests and peers ----

Request& TransferProtocol::allocate() {
  if (!spare_.empty()) return pop(spare_);
  if (requests_.size() == most_requests) {
    fail(TUTTI_ERROR_ARGUMENT, "the group has {} open requests and unexpected messages. Wait for some first.",
         most_requests);
  }
  Request& request = requests_.emplace_back();
  request.index = static_cast<uint32_t>(requests_.size() - 1);
  return request;
}

void TransferProtocol::recycle(Request& request) noexcept {
  request.hook.unlink();
  if (request.copy.capacity() > most_kept_bytes) request.copy = std::vector<std::byte>();
  request.is_queued = request.has_handle = request.is_awaited = false;
  request.next_in_call = request.reserved = request.partner = nullptr;
  spare_.push_front(request);
}

Request& TransferProtocol::make(const tutti_transfer_t& transfer, int tag) {
  const bool is_send = transfer.direction == TUTTI_SEND;
  Peer* peer = transfer.peer == TUTTI_ANY_RANK ? nullptr : &peer_of(transfer.peer);
  Request& request = allocate();
  request.signature = {.sequence = ++(peer == nullptr ? receives_from_any_rank_made_
                                      : is_send       ? peer->sends
                                                      : peer->receives),
                       .count = transfer.count,
                       .detail = static_cast<uint32_t>(tag),
                       .kind = CallKind::transfer,
                       .type = Signature::packed(transfer.type)};
  request.peer = transfer.peer;
  request.data = static_cast<std::byte*>(transfer.buffer);
  request.bytes = transfer.count * type_bytes(transfer.type);
  request.is_send = is_send;
  request.state = Request::State::held;
  if (is_send && peer != nullptr && peer->link != nullptr) count_up(peer->link->sends.issued);
  return request;
}

void TransferProtocol::start(Request& request) {
  if (!request.is_send) return start_receive(request);
  Peer& peer = peer_of(request.peer);
  request.tag() == 0 && !peer.held.empty() ? peer.held.push_back(request) : start_send(request, peer);
}

// To the watchdog a queued receive counts as a grant, since it may give one with no further call.
void TransferProtocol::queue(Request& request) {
  request.is_queued = true;
  Peer& peer = peer_of(request.peer);
  if (request.is_send) return peer.held.push_back(request);
  count_up(peer.link->receives.issued);
  start_receive(request);
}

void TransferProtocol::release(Request& request) {
  request.is_queued = false;
  Peer& peer = peer_of(request.peer);
  if (!request.is_send) count_up(peer.link->receives.issued, -1);
  if (request.reserved != nullptr) take_reserved(request, *std::exchange(request.reserved, nullptr));
  while (!peer.held.empty() && !peer.held.front().is_queued) start_send(pop(peer.held), peer);
}

bool TransferProtocol::cancel(Request& request) {
  if (request.is_send || request.state != Request::State::waiting) return false;
  matcher_.remove_receive(request);
  count_receive(request, -1);
  request.state = Request::State::cancelled;
  return true;
}

TransferProtocol::Peer& TransferProtocol::find_peer(int rank) {
  if (const auto found = peers_.find(rank); found != peers_.end()) return *(last_peer_ = &found->second);
  Link* link = rank == group_.rank ? nullptr : &links_.to(Lane::host_transfers, rank);
  Peer& peer = peers_[rank];
  peer.rank = peer.in.peer = peer.out.peer = rank;
  peer.link = peer.in.link = peer.out.link = link;
  if (link != nullptr && links_.mesh.shares_memory_with(group_.world_rank_of(rank)))
    peer.cells = static_cast<shm::ShmLink*>(link);
  peer.out.is_send = true;
  peer.credit = full_credit_;
  return *(last_peer_ = &peer);
}

void TransferProtocol::activate(Peer& peer) {
  if (peer.is_active || peer.link == nullptr) return;
  active_.push_back(&peer);
  peer.is_active = true;
}

bool TransferProtocol::is_expected(const Peer& peer) const {
  return peer.open_receives + peer.open_offers != 0 || !peer.granted.empty() || peer.read_until ||
         (peer.is_a_sender && receives_from_any_rank.load(std::memory_order_relaxed) != 0);
}

// ---- Sending ----

void TransferProtocol::start_send(Request& send, Peer& peer) {
  const size_t cost = cost_of_message(send.bytes);
  static_assert(Form::whole == Form{});
  const bool is_sent = peer.cells != nullptr && send.bytes <= shm::inline_bytes && peer.credit >= cost &&
                       peer.knows_of_us && peer.out.done && peer.outbox.empty() &&
                       peer.cells->send_at_once(send.signature, send.data, send.bytes);
  group_.note_transfer(send.signature, send.peer, true);
  if (is_sent) {
    peer.credit -= cost;
    send.state = Request::State::done;
    return;
  }
  if (peer.link == nullptr) return send_to_self(send, peer);
  if (!std::exchange(peer.knows_of_us, true)) directory_.tell(group_, peer.rank, Word::sends);
  const bool is_short = send.bytes <= full_credit_ / 4;
  if (is_short && peer.credit < cost) advance_receives(peer, nullptr, true);
  send.form = is_short && peer.credit >= cost ? Form::whole : Form::offer;
  if (send.form == Form::whole) peer.credit -= cost;
  send.state = Request::State::moving;
  peer.outbox.push_back(send);
  advance_sends(peer);
  if (!send.has_ended() || !peer.in.done) activate(peer);
}

void TransferProtocol::send_to_self(Request& send, Peer& self) {
  const bool is_copied = send.bytes <= full_credit_ / 4 && self.credit >= cost_of_message(send.bytes);
  Request* into = accept_message(self, send.signature, is_copied ? Form::whole : Form::offer);
  if (is_copied) self.credit -= cost_of_message(send.bytes);
  if (!is_copied && into->arrival_hook.is_linked()) {
    into->partner = &send;
    send.state = Request::State::waiting;
    return;
  }
  if (send.bytes != 0) std::memmove(into->data, send.data, send.bytes);
  send.state = into->state = Request::State::done;
}

bool TransferProtocol::load_next_send(Peer& peer) {
  if (peer.owed_credit >= full_credit_ / 4) {
    load(peer.out, {.count = std::exchange(peer.owed_credit, 0), .kind = CallKind::transfer}, Form::credit, nullptr, 0);
    return true;
  }
  if (peer.outbox.empty()) return false;
  Request& request = pop(peer.outbox);
  const bool has_data = request.form == Form::whole || request.form == Form::payload;
  load(peer.out, request.signature, request.form, request.data, has_data ? request.bytes : 0);
  // The answer to an offer or a grant may come before the link reports it done.
  if (has_data) {
    peer.sending = &request;
  } else if (request.form == Form::grant) {
    peer.granted.push_back(request);
  } else {
    offers_.add(request, peer.rank, static_cast<uint32_t>(request.signature.sequence));
    request.state = Request::State::waiting;
    ++peer.open_offers;
  }
  return true;
}

bool TransferProtocol::advance_sends(Peer& peer) {
  const uint64_t moves_before = peer.moves;
  while (!peer.out.done || load_next_send(peer)) {
    subject_ = &peer.out.signature;
    const Progress progress = peer.link->send(peer.out);
    peer.moves += progress != Progress::none ? 1 : 0;
    if (progress != Progress::done) break;
    peer.out.done = true;
    if (peer.sending != nullptr) std::exchange(peer.sending, nullptr)->state = Request::State::done;
  }
  return peer.moves != moves_before;
}

// ---- Receiving ----

void TransferProtocol::start_receive(Request& receive) {
  group_.note_transfer(receive.signature, receive.peer, false);
  Request* message = matcher_.take_message(receive);
  if (message == nullptr) {
    matcher_.add_receive(receive);
    receive.state = Request::State::waiting;
    return count_receive(receive, 1);
  }
  pair(receive, message->peer, message->signature);
  receive.is_queued ? void(receive.reserved = message) : take_reserved(receive, *message);
}

void TransferProtocol::take_reserved(Request& receive, Request& message) {
  Peer& peer = peer_of(message.peer);
  if (message.form == Form::whole) {
    message.partner = &receive;
    if (message.state == Request::State::done) hand_over(message, receive);
  } else {
    if (Request* own_send = message.partner) {
      if (receive.bytes != 0) std::memmove(receive.data, own_send->data, receive.bytes);
      own_send->state = receive.state = Request::State::done;
    } else {
      grant(receive, peer);
    }
    recycle(message);
  }
  if (peer.link == nullptr) return;
  advance_sends(peer);
  activate(peer);
}

void TransferProtocol::count_receive(const Request& receive, int change) {
  if (receive.peer != TUTTI_ANY_RANK) {
    Peer& peer = peer_of(receive.peer);
    peer.open_receives += static_cast<size_t>(change);
    if (change > 0) activate(peer);
  } else if (receives_from_any_rank.fetch_add(static_cast<size_t>(change)) == 0) {
    for (Peer* sender : senders_) activate(*sender);
  }
}

bool TransferProtocol::advance_receives(Peer& peer, const Request* goal, bool reads_anyway) {
  const uint64_t moves_before = peer.moves;
  for (int taken = 0; taken < most_messages_at_once && (goal == nullptr || !goal->has_ended()); ++taken) {
    if (peer.in.done) {
      Signature signature;
      if (!(reads_anyway || is_expected(peer)) || !peer.link->peek(signature)) break;
      accept(peer, signature);
    }
    subject_ = &peer.in.signature;
    const Progress progress = peer.link->receive(peer.in);
    peer.moves += progress != Progress::none ? 1 : 0;
    if (progress != Progress::done) break;
    peer.in.done = true;
    if (Request* request = std::exchange(peer.receiving, nullptr)) {
      request->state = Request::State::done;
      if (request->partner != nullptr) hand_over(*request, *request->partner);
    }
    // An answer goes before the next message is read, or the two directions of an exchange would take turns.
    if (!peer.outbox.empty()) advance_sends(peer);
  }
  return peer.moves != moves_before;
}

void TransferProtocol::poll_cell(const Request& receive) {
  Peer& peer = peer_of(receive.peer);
  if (peer.cells == nullptr || !peer.in.done || peer.has_data_under_way()) return;
  const shm::Cell* cell = peer.cells->poll(polls_of_a_short_wait() / 2, receive.bytes);
  if (cell == nullptr || !take_cell(peer, *cell)) return;
  peer.cells->consume();
  ++peer.moves;
  if (peer.owed_credit >= full_credit_ / 4) advance_sends(peer);
}

// False, with nothing changed, unless it holds all of a message whose receive is ready.
bool TransferProtocol::take_cell(Peer& peer, const shm::Cell& cell) {
  if (cell.carrier != shm::Carrier::cell || static_cast<Form>(cell.signature.op) != Form::whole) return false;
  Request* receive = matcher_.find_receive(peer.rank, static_cast<int>(cell.signature.detail));
  if (receive == nullptr || receive->is_queued || receive->bytes != cell.bytes || cell.bytes > shm::inline_bytes)
    return false;
  ++peer.messages_taken;
  take_receive(*receive, peer, cell.signature);
  copy_short(receive->data, cell.payload.data(), receive->bytes);
  owe_credit(peer, receive->bytes);
  receive->state = Request::State::done;
  return true;
}

void TransferProtocol::take_receive(Request& receive, const Peer& peer, const Signature& message) {
  matcher_.remove_receive(receive);
  count_receive(receive, -1);
  pair(receive, peer.rank, message);
}

// Makes ready to take the message at the head of the link.
void TransferProtocol::accept(Peer& peer, const Signature& signature) {
  const auto form = static_cast<Form>(signature.op);
  Request* into = nullptr;
  if (form == Form::whole || form == Form::offer) {
    into = accept_message(peer, signature, form);
    if (form == Form::offer) into = nullptr;
  } else if (form == Form::payload && !peer.granted.empty()) {
    into = &pop(peer.granted);
  } else if (form == Form::credit) {
    peer.credit += signature.count;
  } else if (Request* send = offers_.find(peer.rank, static_cast<uint32_t>(signature.sequence));
             form == Form::grant && send != nullptr) {
    offers_.remove(*send);
    --peer.open_offers;
    ++peer.grants_taken;
    send->form = Form::payload;
    send->state = Request::State::moving;
    peer.outbox.push_back(*send);
  } else {
    fail(TUTTI_ERROR_NETWORK, "rank {} sent a message that belongs to no send or receive.", peer.rank);
  }
  peer.receiving = into;
  load(peer.in, signature, form, into != nullptr ? into->data : nullptr, into != nullptr ? into->bytes : 0);
}

// Gives the receive that takes it, or else the unexpected message that it has become.
Request* TransferProtocol::accept_message(Peer& peer, const Signature& signature, Form form) {
  ++peer.messages_taken;
  Request* receive = matcher_.find_receive(peer.rank, static_cast<int>(signature.detail));
  if (receive != nullptr) take_receive(*receive, peer, signature);
  if (receive != nullptr && !receive->is_queued) {
    if (form == Form::whole) owe_credit(peer, receive->bytes);
    if (form == Form::offer && peer.link != nullptr) grant(*receive, peer);
    return receive;
  }
  if (!is_type(signature.plain_type()) || (form == Form::whole && signature.count > full_credit_))
    fail(TUTTI_ERROR_NETWORK, "rank {} sent a message that is garbled.", peer.rank);
  Request& message = allocate();
  message.signature = signature;
  message.peer = peer.rank;
  message.form = form;
  message.state = Request::State::moving;
  message.bytes = signature.count * type_bytes(signature.plain_type());
  message.copy.resize(form == Form::whole ? message.bytes : 0);
  message.data = form == Form::whole ? message.copy.data() : nullptr;
  receive != nullptr ? void(receive->reserved = &message) : matcher_.add_message(message);
  return &message;
}

void TransferProtocol::pair(Request& receive, int sender, const Signature& message) {
  receive.peer = sender;
  receive.signature.sequence = message.sequence;
  receive.signature.detail = message.detail;
  receive.state = Request::State::moving;
  if (receive.signature.count == message.count && receive.signature.type == message.type) return;
  Signature theirs = message;
  theirs.op = receive.signature.op;
  throw SignatureMismatch(receive.signature, theirs, sender);
}

void TransferProtocol::grant(Request& receive, Peer& peer) {
  receive.form = Form::grant;
  peer.outbox.push_back(receive);
  count_up(peer.link->receives.issued);
}

void TransferProtocol::hand_over(Request& message, Request& receive) {
  copy_short(receive.data, message.data, receive.bytes);
  receive.state = Request::State::done;
  owe_credit(peer_of(message.peer), receive.bytes);
  recycle(message);
}

void TransferProtocol::owe_credit(Peer& peer, size_t bytes) {
  (peer.link != nullptr ? peer.owed_credit : peer.credit) += cost_of_message(bytes);
}

// ---- All peers ----

bool TransferProtocol::sweep(const Request* goal) {
  bool has_moved = false;
  // It goes on where it stopped, so that a busy peer cannot keep a receive from any rank to itself.
  for (size_t left = active_.size(); left > 0 && (goal == nullptr || !goal->has_ended()); --left) {
    if (next_active_ >= active_.size()) next_active_ = 0;
    Peer& peer = *active_[next_active_];
    has_moved |= advance_receives(peer, goal);
    has_moved |= advance_sends(peer);
    peer.is_active = !peer.out.done || !peer.in.done || is_expected(peer);
    if (peer.is_active) {
      ++next_active_;
    } else {
      active_.erase(active_.begin() + static_cast<ptrdiff_t>(next_active_));
    }
  }
  return has_moved;
}

void TransferProtocol::note(const MailboxDirectory::News& news) {
  if (news.rank < 0 || news.rank >= group_.size()) return;
  Peer& peer = peer_of(news.rank);
  if (news.word == Word::has_destroyed) {
    peer.has_destroyed_group = true;
    return;
  }
  if (!std::exchange(peer.is_a_sender, true)) senders_.push_back(&peer);
  if (news.word == Word::is_stuck) peer.read_until = Clock::now() + time_to_read_for_the_stuck;
  activate(peer);
}

void TransferProtocol::look_for_stuck_sends() {
  const Instant now = Clock::now();
  for (Peer* peer : active_) {
    if (std::exchange(peer->moves_when_seen, peer->moves) != peer->moves) peer->moved_at = now;
    const Duration still = now - peer->moved_at;
    if (peer->read_until && now > *peer->read_until && still > time_to_read_for_the_stuck) peer->read_until.reset();

    const auto form = static_cast<Form>(peer->out.signature.op);
    const bool is_unread = !peer->out.done && form != Form::payload && (form != Form::credit || !peer->outbox.empty());
    if (!(is_unread && still >= time_to_count_as_stuck) && !(peer->open_offers != 0 && still >= stall_time)) continue;
    if (peer->has_destroyed_group && still >= grace_for_the_gone) {
      subject_ = &peer->out.signature;
      fail(TUTTI_ERROR_MISMATCH, "rank {} has destroyed the group without receiving all that rank {} sends it.",
           peer->rank, group_.rank);
    }
    const Duration pause = peer->moves == peer->moves_when_told ? time_to_tell_again : time_to_read_for_the_stuck / 2;
    if (now - peer->told_at < pause) continue;
    directory_.tell(group_, peer->rank, Word::is_stuck);
    peer->told_at = now;
    peer->moves_when_told = peer->moves;
  }
}

void TransferProtocol::prepare_to_sleep(WakeSources& sources) {
  for (const Peer* peer : active_) peer->link->prepare_to_sleep(sources);
}

void TransferProtocol::abandon() noexcept {
  for (auto& [rank, peer] : peers_) {
    for (Transfer* transfer : {&peer.out, &peer.in}) {
      if (!std::exchange(transfer->done, true)) peer.link->abandon(*transfer);
    }
  }
  active_.clear();
}

Request* TransferProtocol::find_halfway_message() {
  for (Peer* peer : active_) {
    peer->read_until.reset();
    if (peer->receiving != nullptr) return peer->receiving;
  }
  return nullptr;
}

const Request* TransferProtocol::find_unanswered_offer() {
  return matcher_.find_message([](const Request& message) { return message.form == Form::offer; });
}

}  // namespace tutti
