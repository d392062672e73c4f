// Accepts the connections of a rank, a tracker or a reducer, and keeps each as a visitor until it has proven itself.
// Strangers cost a bounded number of sockets and delay nobody. Nothing blocks, and one thread calls.
#pragma once

#include <poll.h>

#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "peers/sockets.h"

namespace tutti {

template <typename Visitor>
class Acceptor {
 public:
  struct Rules {
    std::function<std::unique_ptr<Visitor>(Descriptor socket)> greet;
    // Goes on with the handshake, and takes the visitor away once it is proven, or drops it. An Error drops it too.
    // After any other exception it is offered again.
    std::function<void(std::unique_ptr<Visitor>& visitor)> interview;
    // Gets the errno value whenever a connection has to wait for a descriptor or for memory.
    std::function<void(int problem)> on_shortage = [](int) {};
    Duration time_to_prove = 30s;
    // A visitor beyond the limit pushes out the oldest, once that has stayed so long.
    size_t most_visitors = 256;
    Duration shortest_visit{};
  };

  Acceptor(std::vector<Descriptor> listeners, Rules rules)
      : listeners_(std::move(listeners)), rules_(std::move(rules)) {}

  const std::vector<Descriptor>& listeners() const { return listeners_; }
  bool has_visitors() const { return !visits_.empty(); }

  // Returns when to advance again, at the latest, without news from a socket.
  Instant advance() {
    events_.clear();
    watch(events_);
    const bool is_paused = events_.size() == visits_.size() && !listeners_.empty();
    const bool has_news = poll(events_.data(), events_.size(), 0) > 0;
    auto event = events_.begin();
    for (Visit& visit : visits_) visit.has_news |= (event++)->revents != 0;
    for (auto visit = visits_.begin(); visit != visits_.end();)
      visit = stays(*visit) ? std::next(visit) : visits_.erase(visit);
    for (size_t i = 0; event != events_.end(); ++i) {
      if ((event++)->revents != 0) accept_from(listeners_[i]);
    }
    if (has_news) return Clock::now();
    if (is_paused) return paused_until_;
    return visits_.empty() ? Instant::max() : visits_.front().arrival + rules_.time_to_prove;
  }

  // Adds what to wait for. The few bytes of a handshake always fit a new socket, so nothing waits for room.
  void watch(std::vector<pollfd>& events) const {
    for (const Visit& visit : visits_) events.push_back({visit.socket, POLLIN, 0});
    if (Clock::now() < paused_until_) return;
    for (const Descriptor& listener : listeners_) events.push_back({listener.get(), POLLIN, 0});
  }

 private:
  struct Visit {
    int socket;
    std::unique_ptr<Visitor> visitor;
    Instant arrival = Clock::now();
    bool has_news = true;
  };

  bool stays(Visit& visit) {
    try {
      if (visit.has_news && visit.visitor) rules_.interview(visit.visitor);
    } catch (const Error&) {
      return false;
    }
    visit.has_news = false;
    return visit.visitor && Clock::now() < visit.arrival + rules_.time_to_prove;
  }

  void accept_from(const Descriptor& listener) {
    constexpr int most_at_once = 32;
    constexpr Duration time_for_a_handshake = 500ms;
    for (int i = 0; i < most_at_once; ++i) {
      const bool is_full = visits_.size() == rules_.most_visitors;
      if (is_full && !may_drop_oldest(rules_.shortest_visit)) return;
      Descriptor socket = accept_on(listener);
      // After the first, nobody need be waiting.
      if (!socket && i == 0 && is_shortage(errno)) {
        rules_.on_shortage(errno);
        if (may_drop_oldest(time_for_a_handshake)) visits_.pop_front();
      }
      if (!socket) return;
      if (is_full) visits_.pop_front();
      visits_.push_back({socket.get(), rules_.greet(std::move(socket))});
      if (!stays(visits_.back())) visits_.pop_back();
    }
  }

  // Otherwise the listeners rest, since they would stay ready.
  bool may_drop_oldest(Duration age) {
    if (!visits_.empty() && Clock::now() >= visits_.front().arrival + age) return true;
    paused_until_ = Clock::now() + 50ms;
    return false;
  }

  std::vector<Descriptor> listeners_;
  Rules rules_;
  std::list<Visit> visits_;  // Oldest first.
  std::vector<pollfd> events_;
  Instant paused_until_{};
};

}  // namespace tutti
