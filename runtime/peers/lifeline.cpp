#include "peers/lifeline.h"

#include <algorithm>

namespace tutti {

void Lifeline::dial() {
  dialer_.emplace(roster_, own_interfaces_, peer_rank_, roster_.own_rank + roster_.size());
  dialled_ = Clock::now();
}

void Lifeline::adopt(std::unique_ptr<Connection> connection) {
  // Otherwise a firewall would forget it.
  keep_alive(connection->socket());
  if (!first_made_) first_made_ = Clock::now();
  std::unique_ptr<Connection>& place = connections_[connection->was_dialled() ? 1 : 0];
  if (place) reset_on_close(place->socket());
  place = std::move(connection);
}

void Lifeline::advance(std::span<const int> ready) {
  try {
    if (std::unique_ptr<Connection> connection = dialer_ ? dialer_->connect() : nullptr) {
      dialer_.reset();
      adopt(std::move(connection));
    }
  } catch (const std::exception&) {
    dialer_.reset();
  }
  for (std::unique_ptr<Connection>& connection : connections_) {
    if (!connection) continue;
    try {
      connection->flush();
      if (std::ranges::binary_search(ready, connection->socket().get())) connection->receive();
    } catch (const Error&) {
      note_end(*connection);
      reset_on_close(connection->socket());
      if (std::exchange(connection, nullptr)->was_dialled() && !was_closed_ && Clock::now() > dialled_ + 1s) dial();
    }
  }
}

Instant Lifeline::add_events(std::vector<pollfd>& events) const {
  for (const std::unique_ptr<Connection>& connection : connections_) {
    if (connection) events.push_back(connection->awaited_events());
  }
  return dialer_ ? dialer_->add_events(events) : Instant::max();
}

bool Lifeline::confirms_death(Instant end_of_connection) const {
  return was_closed_ || !first_made_ || end_of_connection < *first_made_ + 1s;
}

}  // namespace tutti
