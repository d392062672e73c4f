#include "rail.h"

#include <poll.h>

#include <algorithm>

namespace tutti::tcp {
namespace {

constexpr Clock::duration shortest_probe_interval = 500ms;
// For a rail that has never worked, and most likely never will.
constexpr Clock::duration longest_probe_interval = 30s;
// Once or twice may be chance, as when resets on every rail happen to stop.
constexpr int times_to_be_sure = 3;

bool has_connected(const Descriptor& socket) {
  pollfd event{socket.get(), POLLOUT, 0};
  return poll(&event, 1, 0) == 1 && event.revents == POLLOUT;
}

}  // namespace

void Rail::note_failure(Clock::time_point now) {
  is_expected_to_work_ = is_excused_ = false;
  unanswered_probes_.reset();
  probe_ = {};
  next_probe_ = {};
  rest_.begin(now);
}

void Rail::note_late(Clock::time_point now) {
  note_failure(now);
  is_excused_ = has_worked() && ++times_late_ < times_to_be_sure;
  if (is_excused_) unanswered_probes_ = 0;
}

void Rail::blame(const tutti_net_host_t& host, bool is_alone, Clock::time_point now) {
  if (rest_left(now) != 0s) return;
  note_failure(now);
  is_excused_ = true;
  if (is_alone && ++blames_ >= times_to_be_sure) {
    report(host, "keeps resetting connections or changing their bytes. Check " + interface_ +
                     ", the interface at that end, and the cables and firewalls between them");
  }
}

void Rail::note_working(const tutti_net_host_t& host, const std::string& interface, const std::string& peer_name) {
  if (name_.empty()) name_ = "The link to " + peer_name + " at " + remote_.text();
  interface_ = interface;
  is_expected_to_work_ = true;
  is_excused_ = false;
  unanswered_probes_.reset();
  times_late_ = 0;
  probe_ = {};
  if (std::exchange(is_missed_, false)) plugin::note(host, name_ + " works again.");
}

void Rail::note_missed(const tutti_net_host_t& host, const Descriptor& socket) {
  if (!has_worked()) return;
  // The endpoint names such an interface once, for all peers.
  is_missed_ |= is_down(interface_, socket);
  if (!is_excused_) report_silence(host);
}

void Rail::report(const tutti_net_host_t& host, const std::string& fault) {
  if (std::exchange(is_missed_, true)) return;
  plugin::note(host, name_ + " " + fault + ". Its traffic takes the other links until it works again.",
               std::exchange(has_warned_, true) ? TUTTI_NET_LOG_INFO : TUTTI_NET_LOG_WARN);
}

void Rail::report_silence(const tutti_net_host_t& host) {
  report(host, "has failed at that end or on the way, while " + interface_ + " is up here");
}

void Rail::probe(const tutti_net_host_t& host, uint16_t port, Clock::time_point now) {
  const bool is_resting = rest_left(now) != 0s;
  if (is_resting && !unanswered_probes_) return;
  if (probe_ && has_connected(probe_)) {
    probe_ = {};
    unanswered_probes_.reset();
    if (is_resting) return;
    is_expected_to_work_ = true;
    ++revivals_;
  } else if (now >= next_probe_) {
    if (unanswered_probes_ && *unanswered_probes_ >= times_to_be_sure) {
      unanswered_probes_.reset();
      report_silence(host);
    }
    probe_ = dial(port);
    if (unanswered_probes_ && (probe_ || !lacks_descriptors(errno))) ++*unanswered_probes_;
    probe_interval_ = std::clamp(2 * probe_interval_, shortest_probe_interval,
                                 has_worked() ? shortest_probe_interval : longest_probe_interval);
    next_probe_ = now + probe_interval_;
  }
}

}  // namespace tutti::tcp
