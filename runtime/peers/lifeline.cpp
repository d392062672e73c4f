#include "peers/lifeline.h"

namespace tutti {
namespace {

constexpr Duration pause_between_lifelines = 500ms;

}  // namespace

void Lifeline::adopt(std::unique_ptr<Connection> connection) {
  // Otherwise a firewall would forget it.
  keep_alive(connection->socket());
  is_established_ |= !connection->was_dialled();
  std::unique_ptr<Connection>& place = connections_[connection->was_dialled() ? 1 : 0];
  if (place) reset_on_close(place->socket());
  place = std::move(connection);
}

void Lifeline::advance(const ReadySockets& ready, bool is_needed) {
  for (std::unique_ptr<Connection>& connection : connections_) {
    if (!connection) continue;
    try {
      connection->flush();
      if (ready.contains(connection->socket())) connection->receive();
    } catch (const Error&) {
      note_end(*connection);
      reset_on_close(connection->socket());
      if (std::exchange(connection, nullptr)->was_dialled()) dial_at_ = Clock::now() + pause_between_lifelines;
    }
  }
  if (is_needed) return advance_dialling();
  dial_at_.reset();
  dialer_.reset();
}

void Lifeline::advance_dialling() try {
  if (dial_at_ && Clock::now() >= *dial_at_) {
    dial_at_.reset();
    dialer_.emplace(roster_, own_interfaces_, peer_rank_, roster_.own_rank + roster_.size());
  }
  if (std::unique_ptr<Connection> connection = dialer_ ? dialer_->connect() : nullptr) {
    dialer_.reset();
    adopt(std::move(connection));
  }
} catch (const std::exception&) {
  dialer_.reset();
  dial_at_ = Clock::now() + pause_between_lifelines;
}

Instant Lifeline::add_events(std::vector<pollfd>& events) const {
  for (const std::unique_ptr<Connection>& connection : connections_) {
    if (connection) events.push_back(connection->awaited_events());
  }
  return std::min(dial_at_.value_or(Instant::max()), dialer_ ? dialer_->add_events(events) : Instant::max());
}

}  // namespace tutti
