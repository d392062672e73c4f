#include "peers/lifeline.h"

namespace tutti {
namespace {

constexpr Duration pause_between_lifelines = 500ms;

}  // namespace

void Lifeline::adopt(Caller caller, std::unique_ptr<Connection> connection) {
  // Otherwise a firewall would forget it.
  keep_alive(connection->socket());
  is_established_ |= !connection->was_dialled();
  Line& line = lines_[caller == Caller::lifeline ? 0 : 1];
  std::unique_ptr<Connection>& place = line.connections[connection->was_dialled() ? 1 : 0];
  if (place) reset_on_close(place->socket());
  place = std::move(connection);
}

void Lifeline::advance(const ReadySockets& ready, bool is_needed) {
  for (Line& line : lines_) {
    notice_ends(line, ready);
    if (is_needed) {
      advance_dialling(line);
    } else {
      line.dial_at.reset();
      line.dialer.reset();
    }
  }
}

void Lifeline::notice_ends(Line& line, const ReadySockets& ready) {
  for (std::unique_ptr<Connection>& connection : line.connections) {
    if (!connection) continue;
    try {
      connection->flush();
      if (ready.contains(connection->socket())) connection->receive();
    } catch (const Error&) {
      was_closed_ |= connection->was_closed_in_order();
      reset_on_close(connection->socket());
      if (std::exchange(connection, nullptr)->was_dialled()) line.dial_at = line.dialled_at + pause_between_lifelines;
    }
  }
}

void Lifeline::advance_dialling(Line& line) try {
  if (line.dial_at && Clock::now() >= *line.dial_at) {
    line.dial_at.reset();
    line.dialled_at = Clock::now();
    line.dialer.emplace(roster_, own_interfaces_, peer_rank_, line.caller, line.taken);
  }
  std::unique_ptr<Connection> connection = line.dialer ? line.dialer->connect() : nullptr;
  if (!connection) return;
  line.dialer.reset();
  if (line.caller == Caller::lifeline && roster_.ip_lists[roster_.of(peer_rank_).ip_list].size() > 1) {
    lines_[1].taken = remote_address_of(connection->socket());
    lines_[1].dial_at = Clock::now();
  }
  adopt(line.caller, std::move(connection));
} catch (const std::exception&) {
  line.dialer.reset();
  // The rank's other addresses need not lead anywhere.
  if (line.caller == Caller::lifeline) line.dial_at = Clock::now() + pause_between_lifelines;
}

Instant Lifeline::add_events(std::vector<pollfd>& events) const {
  Instant until = Instant::max();
  for (const Line& line : lines_) {
    for (const std::unique_ptr<Connection>& connection : line.connections) {
      if (connection) events.push_back(connection->awaited_events());
    }
    until = std::min(until, line.dial_at.value_or(Instant::max()));
    if (line.dialer) until = std::min(until, line.dialer->add_events(events));
  }
  return until;
}

}  // namespace tutti
