#include "peers/control_peer.h"

#include <algorithm>

#include "support/wire.h"

namespace tutti {
namespace {

constexpr Duration pause_between_dials = 200ms;
constexpr int most_futile_connections = patience_with_refusals / pause_between_dials;
// TCP has sent the bytes four times by then.
constexpr Duration longest_silence_of_a_kernel = 1500ms;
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

void ControlPeer::post(std::optional<Message>& message) {
  is_wanted_ |= connections_.empty();
  if (message) unsent_.push_back(std::move(*message));
}

void ControlPeer::adopt(std::unique_ptr<Connection>& connection) {
  connections_.reserve(connections_.size() + 1);
  const bool was_dialled = connection->was_dialled();
  if (!is_remote_ && !was_dialled) connection->queue({Topic::welcome});
  has_spoken_ |= !was_dialled;
  if (is_remote_) {
    // A rank dials again only where its last connection has failed it.
    std::erase_if(connections_, [&](const std::unique_ptr<Connection>& old) {
      if (old->was_dialled() == was_dialled) reset_on_close(old->socket());
      return old->was_dialled() == was_dialled;
    });
    numbering_.start_over();
    lifeline_.note_life();
    repairs_ += loss_ || is_silent_ ? 1 : 0;
  }
  connections_.insert(is_remote_ ? connections_.begin() : connections_.end(), std::move(connection));
  // Dropping a handshake is safe, since the other end has not had its last answer.
  dialer_.reset();
  loss_.reset();
  first_refusal_.reset();
  check_silence_at_.reset();
  is_wanted_ = is_silent_ = false;
}

void ControlPeer::adopt_lifeline(std::unique_ptr<Connection>& connection) {
  // The connection that it belongs to may still be proving itself.
  unsent_.push_back({Topic::lifeline_accepted});
  lifeline_.adopt(std::move(connection));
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
  if (is_remote_) lifeline_.advance(situation.ready, !connections_.empty() && !situation.is_leaving);
  send(situation);
}

void ControlPeer::dial(const Situation& situation) {
  try {
    if (!dialer_) dialer_.emplace(roster_, own_interfaces_, world_rank_, roster_.own_rank);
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
  if (!connections_.empty()) {
    // The rank may have ended behind an interface that has failed, where no end of a connection gets through.
    if (!was_refused || !is_silent_) return first_refusal_.reset();
    if (!first_refusal_) first_refusal_ = now;
    if (now - *first_refusal_ > patience_with_refusals)
      give_up({Departure::Kind::unreachable, {TUTTI_ERROR_NETWORK, error.what()}});
    return;
  }
  if (!loss_ && !was_refused) return give_up({Departure::Kind::unreachable, error});
  // Without a lifeline, only other ranks' connections can show that a refusal is the network's.
  const bool is_explained = is_remote_ && situation.is_network_in_doubt && !situation.is_leaving;
  if (was_refused && (lifeline_.was_closed() || !(lifeline_.is_established() || is_explained))) {
    return give_up(loss_ ? departure_after({TUTTI_ERROR_PEER, loss_->what()}, has_spoken_)
                         : Departure{Departure::Kind::exited, error});
  }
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
    check_silence_at_ = Clock::now() + longest_silence_of_a_kernel;
  for (const std::unique_ptr<Connection>& connection : connections_) connection->flush();
}

void ControlPeer::read_from(Connection& connection, const Situation& situation) {
  if (!situation.ready.contains(connection.socket())) return;
  while (std::optional<Message> message = connection.receive()) {
    has_spoken_ = true;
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
  if (is_remote_) {
    lifeline_.note_end(*connections_[index]);
    // An orderly end would look like that of this process.
    reset_on_close(connections_[index]->socket());
    if (index == 0) numbering_.start_over();
  }
  connections_.erase(connections_.begin() + static_cast<ptrdiff_t>(index));
}

// Another of the rank's addresses may still work.
void ControlPeer::check_for_silence() {
  if (!check_silence_at_ || Clock::now() < *check_silence_at_) return;
  check_silence_at_.reset();
  if (connections_.empty()) return;
  is_wanted_ = is_silent_ = is_unacknowledged(*socket(), longest_silence_of_a_kernel - 100ms);
  if (!is_silent_) {
    dialer_.reset();
    first_refusal_.reset();
  }
  if (is_unacknowledged(*socket(), {})) check_silence_at_ = Clock::now() + longest_silence_of_a_kernel;
}

void ControlPeer::give_up(Departure departure) {
  trouble = std::move(departure);
  unsent_.clear();
  dialer_.reset();
  loss_.reset();
  is_wanted_ = false;
}

Instant ControlPeer::add_events(std::vector<pollfd>& events) const {
  Instant until = std::min(lifeline_.add_events(events), check_silence_at_.value_or(Instant::max()));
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
