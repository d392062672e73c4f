#include "rail.h"

#include <poll.h>

#include <algorithm>

namespace tutti::tcp {
namespace {

constexpr Clock::duration shortest_probe_interval = 500ms;
// For a rail that has never worked, and most likely never will.
constexpr Clock::duration longest_probe_interval = 30s;

bool has_connected(const Descriptor& socket) {
  pollfd event{socket.get(), POLLOUT, 0};
  return poll(&event, 1, 0) == 1 && event.revents == POLLOUT;
}

}  // namespace

void Rail::note_failure(Clock::time_point now) {
  is_expected_to_work_ = false;
  probe_ = {};
  rest_.begin(now);
}

void Rail::note_taken(const tutti_net_host_t& host, const Descriptor& socket, const std::string& peer_name) {
  if (name_.empty()) {
    const Address local = Address::bound_to(socket).with_port(0);
    name_ = "The link from " + interface_of(local).name + " (" + local.text() + ") to " + peer_name + " at " +
            remote_.text();
  }
  is_expected_to_work_ = true;
  probe_ = {};
  if (std::exchange(is_missed_, false)) plugin::note(host, name_ + " works again.");
}

void Rail::note_missed(const tutti_net_host_t& host) {
  if (!has_worked() || std::exchange(is_missed_, true)) return;
  plugin::note(host, name_ + " has failed. Its traffic takes the other links until it works again.",
               std::exchange(has_warned_, true) ? TUTTI_NET_LOG_INFO : TUTTI_NET_LOG_WARN);
}

void Rail::probe(uint16_t port, Clock::time_point now) {
  if (rest_left(now) != 0s) return;
  if (probe_ && has_connected(probe_)) {
    probe_ = {};
    is_expected_to_work_ = true;
    ++revivals_;
  } else if (now >= next_probe_) {
    probe_ = dial(port);
    probe_interval_ = std::clamp(2 * probe_interval_, shortest_probe_interval,
                                 has_worked() ? shortest_probe_interval : longest_probe_interval);
    next_probe_ = now + probe_interval_;
  }
}

}  // namespace tutti::tcp
