#include "peers/control_peer.h"

#include <algorithm>

#include "support/wire.h"

namespace tutti {
namespace {

constexpr Duration pause_between_dials = 200ms;
constexpr int most_futile_connections = patience_with_refusals / pause_between_dials;
// TCP has sent the bytes four times by then.
constexpr Duration longest_silence_of_a_kernel = 1500ms;
constexpr Duration longest_silence_after_a_lifeline = 1s;
// A proxy closes one connection after the other, and would reset one on which a message has just come.
constexpr Duration time_for_all_to_close = 100ms;
// For a rank that is stopped, and so acknowledges nothing.
constexpr Duration patience_with_a_goodbye = 1s;

// A connection has ended without a goodbye. A peer that never spoke may have finalized before it could.
Departure departure_after(const Error& error, bool has_spoken) {
  if (error.code() != TUTTI_ERROR_PEER) {
    return {Departure::Kind::unreachable, {TUTTI_ERROR_NETWORK, fmt::format("cannot be reached ({})", error.what())}};
  }
  const char* verdict = has_spoken ? "has died, or exited without finalizing" : "has exited or died";
  return {has_spoken ? Departure::Kind::died : Departure::Kind::exited,
          {TUTTI_ERROR_PEER, fmt::format("{} ({})", verdict, error.what())}};
}

}  // namespace

ControlPeer::ControlPeer(const Roster& roster, std::span<const Interface> own_interfaces, int world_rank)
    : roster_(roster),
      own_interfaces_(own_interfaces),
      world_rank_(world_rank),
      is_remote_(!roster.is_local(world_rank)),
      lifeline_(roster, own_interfaces, world_rank) {}

// A reset could overtake the goodbye.
ControlPeer::~ControlPeer() {
  for (const std::unique_ptr<Connection>& connection : connections_) close_in_order(connection->socket());
}

void ControlPeer::post(std::optional<Message>& message) {
  is_wanted_ |= connections_.empty();
  if (message) unsent_.push_back(std::move(*message));
}

void ControlPeer::adopt(std::unique_ptr<Connection>& connection) {
  connections_.reserve(connections_.size() + 1);
  const bool was_dialled = connection->was_dialled();
  if (!is_remote_ && !was_dialled) connection->queue({Topic::welcome});
  if (!is_remote_) pid_ = peer_of(connection->socket()).pid;
  has_spoken_ |= !was_dialled;
  if (is_remote_) {
    // This tells the end of this process from a proxy's closing: see peers/lifeline.h.
    reset_on_close(connection->socket());
    // A rank dials again only where its last connection has failed it.
    std::erase_if(connections_, [&](const auto& old) { return old->was_dialled() == was_dialled; });
    numbering_.start_over();
    lifeline_.note_life();
    repairs_ += loss_ || is_silent_ ? 1 : 0;
  }
  connections_.insert(is_remote_ ? connections_.begin() : connections_.end(), std::move(connection));
  // Dropping a handshake is safe, since the other end has not had its last answer.
  dialer_.reset();
  loss_.reset();
  refusal_.reset();
  first_refusal_.reset();
  check_silence_at_.reset();
  is_wanted_ = is_silent_ = was_closed_in_order_ = false;
}

void ControlPeer::adopt_lifeline(Caller caller, std::unique_ptr<Connection>& connection) {
  // The connection that it belongs to may still be proving itself.
  unsent_.push_back({Topic::lifeline_accepted});
  lifeline_.adopt(caller, std::move(connection));
}

void ControlPeer::serve(const Situation& situation) {
  if (situation.is_leaving && connections_.empty()) {
    std::erase_if(unsent_, [](const Message& message) {
      return message.topic >= Topic::probe || message.topic == Topic::lifeline_accepted;
    });
  }
  if (unhandled_) situation.handle(*unhandled_);
  unhandled_.reset();
  for (size_t index = 0; index < connections_.size();) {
    try {
      read_from(*connections_[index], situation);
      ++index;
    } catch (const Error& error) {
      note_end(index, error);
    }
  }
  check_for_silence();
  if (is_wanted_ && !trouble && Clock::now() >= dial_at_) dial(situation);
  if (is_remote_) follow_lifeline(situation);
  if (has_gone(situation)) give_up_as_gone();
  send(situation);
}

// Behind an interface that has failed, the spare lifeline is all that tells of the rank's end.
void ControlPeer::follow_lifeline(const Situation& situation) {
  const bool was_closed = lifeline_.was_closed(), is_needed = !connections_.empty() && !situation.is_leaving;
  lifeline_.advance(situation.ready, is_needed);
  if (lifeline_.was_closed() && !was_closed) test_at_ = Clock::now() + time_for_all_to_close;
  if (!test_at_ || Clock::now() < *test_at_) return;
  if (is_needed && lifeline_.was_closed() && !heard_goodbye_) {
    unsent_.push_back({Topic::welcome});
    is_wanted_ = true;
  }
  test_at_.reset();
}

bool ControlPeer::has_gone(const Situation& situation) const {
  if (!is_refused()) return false;
  // A rank that leaves waits only for one whose connections were reset, since many others are leaving too.
  const bool is_worth_waiting = !situation.is_leaving || (lifeline_.is_established() && !was_closed_in_order_);
  return !is_remote_ || heard_goodbye_ || believes_refusals_ || shows_death() || !is_worth_waiting;
}

void ControlPeer::give_up_as_gone() {
  if (!refusal_) return;
  const char* sign = loss_ ? loss_->what() : "its connection is silent, and new ones are refused";
  give_up(is_in_touch() ? departure_after({TUTTI_ERROR_PEER, sign}, has_spoken_)
                        : Departure{Departure::Kind::exited, *refusal_});
  connections_.clear();
}

void ControlPeer::dial(const Situation& situation) {
  try {
    if (!dialer_) dialer_.emplace(roster_, own_interfaces_, world_rank_, Caller::rank);
    std::unique_ptr<Connection> connection = dialer_->connect();
    if (!connection) return;
    if (is_remote_) lifeline_.dial();
    adopt(connection);
  } catch (const Error& error) {
    dialer_.reset();
    note_failed_dial(error, situation);
  } catch (const std::bad_alloc&) {
    dialer_.reset();
    throw;
  }
}

void ControlPeer::note_failed_dial(const Error& error, const Situation& situation) {
  const Instant now = Clock::now();
  dial_at_ = now + pause_between_dials;
  const bool was_refused = error.code() == TUTTI_ERROR_PEER;
  refusal_ = was_refused ? std::optional(error) : std::nullopt;
  if (has_gone(situation)) return;
  if (!connections_.empty()) {
    // The rank may have ended behind an interface that has failed, where no end of a connection gets through.
    if (!was_refused || !is_silent_) return first_refusal_.reset();
    if (!first_refusal_) first_refusal_ = now;
    if (now - *first_refusal_ > patience_with_refusals)
      give_up({Departure::Kind::unreachable, {TUTTI_ERROR_NETWORK, error.what()}});
    return;
  }
  if (!loss_ && !was_refused) return give_up({Departure::Kind::unreachable, error});
  if (!loss_ && !first_refusal_) first_refusal_ = now;
  if (error.code() == TUTTI_ERROR_SYSTEM || now - (loss_ ? last_loss_ : *first_refusal_) > patience_with_refusals)
    give_up({Departure::Kind::unreachable, {was_refused ? TUTTI_ERROR_NETWORK : error.code(), error.what()}});
}

void ControlPeer::send(const Situation& situation) {
  if (situation.is_leaving && !said_goodbye_at_ && is_in_touch()) {
    unsent_.push_back({Topic::goodbye, Writer().put(situation.has_left_it_out).bytes()});
    said_goodbye_at_ = Clock::now();
  }
  if (connections_.empty()) return;
  Connection& first = *connections_.front();
  if (is_remote_) numbering_.send(unsent_, first);
  for (; !unsent_.empty(); unsent_.pop_front()) first.queue(std::move(unsent_.front()));
  // Silence counts from the oldest bytes that wait, or a message sent just before the check would pass for it.
  if (is_remote_ && first.has_output() && !(check_silence_at_ && is_unacknowledged(first.socket(), {})))
    check_silence_at_ = Clock::now() + longest_silence();
  for (const std::unique_ptr<Connection>& connection : connections_) connection->flush();
}

void ControlPeer::read_from(Connection& connection, const Situation& situation) {
  if (!situation.ready.contains(connection.socket())) return;
  while (std::optional<Message> message = connection.receive()) {
    has_spoken_ = true;
    was_closed_in_order_ = false;
    if (is_remote_ && !numbering_.accept(*message)) continue;
    if (message->topic == Topic::lifeline_accepted) lifeline_.note_established();
    heard_goodbye_ |= message->topic == Topic::goodbye;
    situation.handle(unhandled_.emplace(std::move(*message)));
    unhandled_.reset();
  }
}

void ControlPeer::note_end(size_t index, const Error& error) {
  if (connections_.size() == 1) {
    const Instant now = Clock::now();
    const bool was_futile =
        numbering_.progress() == progress_at_last_loss_ && now < last_loss_ + patience_with_refusals;
    if (!is_remote_ || heard_goodbye_) {
      give_up(departure_after(error, has_spoken_));
    } else if (was_futile && futile_connections_ >= most_futile_connections) {
      give_up(departure_after({TUTTI_ERROR_NETWORK, fmt::format("each new connection fails: {}", error.what())}, true));
    } else {
      loss_ = error;
      is_wanted_ = true;
      futile_connections_ = was_futile ? futile_connections_ + 1 : 0;
      dial_at_ = futile_connections_ > 1 ? now + pause_between_dials : now;
    }
    progress_at_last_loss_ = numbering_.progress();
    last_loss_ = now;
  }
  was_closed_in_order_ |= connections_[index]->was_closed_in_order();
  if (is_remote_ && index == 0) numbering_.start_over();
  connections_.erase(connections_.begin() + static_cast<ptrdiff_t>(index));
}

Duration ControlPeer::longest_silence() const {
  return lifeline_.was_closed() ? longest_silence_after_a_lifeline : longest_silence_of_a_kernel;
}

// Another of the rank's addresses may still work.
void ControlPeer::check_for_silence() {
  if (!check_silence_at_ || Clock::now() < *check_silence_at_) return;
  check_silence_at_.reset();
  if (connections_.empty()) return;
  const bool has_waiting_bytes = is_unacknowledged(*socket(), {});
  if (!has_waiting_bytes && !test_at_) lifeline_.note_life();
  is_silent_ = is_unacknowledged(*socket(), longest_silence() - 100ms);
  is_wanted_ = is_silent_ || lifeline_.was_closed();
  if (!is_wanted_) {
    dialer_.reset();
    refusal_.reset();
    first_refusal_.reset();
  }
  if (has_waiting_bytes) check_silence_at_ = Clock::now() + longest_silence();
}

void ControlPeer::give_up(Departure departure) {
  trouble = std::move(departure);
  unsent_.clear();
  dialer_.reset();
  loss_.reset();
  refusal_.reset();
  is_wanted_ = false;
}

Instant ControlPeer::add_events(std::vector<pollfd>& events) const {
  Instant until = std::min(lifeline_.add_events(events), check_silence_at_.value_or(Instant::max()));
  until = std::min(until, test_at_.value_or(Instant::max()));
  if (const Instant end = end_of_wait_for_goodbye(); end > Clock::now()) until = std::min(until, end);
  if (is_wanted_) until = std::min(until, dialer_ ? dialer_->add_events(events) : dial_at_);
  for (const std::unique_ptr<Connection>& connection : connections_) {
    events.push_back(connection->awaited_events());
    if (connection->is_throttled()) until = std::min(until, Clock::now() + 1ms);
  }
  return until;
}

// A goodbye that is lost with its connection would leave this rank to be named as dead.
Instant ControlPeer::end_of_wait_for_goodbye() const {
  if (!said_goodbye_at_ || heard_goodbye_ || !is_in_touch() || (unsent_.empty() && numbering_.is_acknowledged()))
    return {};
  return *said_goodbye_at_ +
         (last_loss_ + patience_with_refusals > *said_goodbye_at_ ? patience_with_refusals : patience_with_a_goodbye);
}

bool ControlPeer::is_flushed() const {
  const bool is_owed =
      std::ranges::any_of(unsent_, [](const Message& message) { return message.topic != Topic::goodbye; });
  return !is_owed && std::ranges::none_of(connections_, &Connection::has_output) &&
         Clock::now() >= end_of_wait_for_goodbye();
}

bool ControlPeer::is_host_silent() const {
  return socket() != nullptr ? is_unacknowledged(*socket(), 8s) : dialer_ && !dialer_->has_reached_host();
}

}  // namespace tutti
