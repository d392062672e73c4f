#include "failover.h"

#include <algorithm>

namespace tutti::ib {
namespace {

bool is_out_of_order(Port& port) {
  port.read_events();
  return port.is_down() || port.has_failed();
}

bool is_resting(const History::Way& way) { return way.rest.left(plugin::Rest::Clock::now()).count() != 0; }

}  // namespace

Failover::Failover(const tutti_net_host_t& host, History& history, std::string peer_name, std::vector<Port*> usable)
    : host_(host),
      history_(history),
      peer_name_(std::move(peer_name)),
      ways_(history.ways[peer_name_]),
      usable_(std::move(usable)) {
  for (Port* port : usable_) {
    if (const History::Way& way = ways_[port]; is_out_of_order(*port) || is_resting(way)) avoided_.insert(port);
  }
  if (avoided_.size() == usable_.size()) wake_one();
}

// The port that failed longest ago is the most likely to work.
void Failover::wake_one() {
  for (Port* port : usable_) {
    if (!is_out_of_order(*port) && (!woken_ || ways_.at(port).failed_at < ways_.at(woken_).failed_at)) woken_ = port;
  }
  avoided_.erase(woken_);
}

bool Failover::has_met_peer() const {
  return std::ranges::any_of(ways_, [](const auto& entry) { return entry.second.has_worked; });
}

bool Failover::can_move() const {
  return std::ranges::any_of(usable().subspan(1),
                             [&](const Port* port) { return port->can_stand_in_for(*usable_[0]); });
}

void Failover::note_joined(Rails rails) {
  for (Port* port : usable_) {
    History::Way& way = ways_.at(port);
    const bool is_taken = std::ranges::any_of(rails, [&](const auto& rail) { return &rail->port() == port; });
    way.has_worked |= is_taken;
    if (is_taken || !avoids(*port) || !(way.has_worked || port == usable_.front())) continue;
    awaited_.push_back(port);
    const std::string fault = is_out_of_order(*port) ? " is down" : " has lost touch with " + peer_name_;
    plugin::note(
        host_, port->name() + fault + ". Its traffic takes " + rails.front()->port().name() + " until it works again.",
        history_.warned_of.insert(port).second ? TUTTI_NET_LOG_WARN : TUTTI_NET_LOG_INFO);
  }
}

void Failover::note_failure(const Port& port) noexcept {
  History::Way& way = ways_.find(&port)->second;
  way.is_on_trial = true;
  way.failed_at = plugin::Rest::Clock::now();
  way.rest.begin(way.failed_at);
}

// With nowhere better to go, the lanes' own retries may outlast the fault.
bool Failover::review(Rail& rail, bool peer_can_move) {
  const Port& port = rail.port();
  if (!can_move() || avoids(port) || rail.peer_address().standing == Standing::avoided) return true;
  if (port.is_down()) {
    note_failure(port);
    throw Failure(port.name() + " has gone down");
  }
  if (!peer_can_move) return true;
  const auto silence = rail.sound();
  if (!silence) ways_.at(&port).is_on_trial = false;
  if (silence >= plugin::longest_silence) rail.note_unanswered();
  return !silence;
}

bool Failover::review(Rails rails, bool peer_can_move) {
  bool is_settled = awaited_.empty();
  for (Port* port : usable_) port->read_events();
  for (const auto& rail : rails) is_settled &= review(*rail, peer_can_move);
  for (const auto& rail : rails) {
    if (rail->is_unanswered()) throw Failure(rail->port().name() + " gets no answer");
  }
  for (Port* port : awaited_) {
    if (!is_out_of_order(*port) && !is_resting(ways_.at(port))) throw Failure(port->name() + " may work again");
  }
  return is_settled;
}

void Failover::note_end(Rails rails) noexcept {
  for (const auto& rail : rails) {
    if (rail && rail->is_unanswered()) note_failure(rail->port());
  }
}

}  // namespace tutti::ib
