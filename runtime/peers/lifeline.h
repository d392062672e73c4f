// A second connection to a rank on another host, which carries nothing. A kernel resets a dead process's connection if
// that holds unread data, as a firewall or a proxy may for a rank that lives. This one it closes in order.
// Only the control thread calls.
#pragma once

#include <array>

#include "peers/rank_dialer.h"

namespace tutti {

class Lifeline {
 public:
  Lifeline(const Roster& roster, std::span<const Interface> own_interfaces, int peer_rank)
      : roster_(roster), own_interfaces_(own_interfaces), peer_rank_(peer_rank) {}

  // In the handshake, the dialling rank calls itself its rank plus the size of the world.
  void dial();
  void adopt(std::unique_ptr<Connection> connection);
  // `ready` are the descriptors with events, sorted.
  void advance(std::span<const int> ready);
  Instant add_events(std::vector<pollfd>& events) const;

  // Whether the rank's process has ended, given that its host refuses a new connection after the end of the last.
  // Until the rank has surely read the end of the handshake, a reset says as much as it can.
  bool confirms_death(Instant end_of_connection) const;
  // For the peer's other connections.
  void note_end(const Connection& connection) { was_closed_ |= connection.was_closed_in_order(); }
  void note_life() { was_closed_ = false; }

 private:
  const Roster& roster_;
  std::span<const Interface> own_interfaces_;
  int peer_rank_;
  std::optional<RankDialer> dialer_;
  Instant dialled_{};
  std::array<std::unique_ptr<Connection>, 2> connections_;  // Accepted, and dialled.
  std::optional<Instant> first_made_;
  bool was_closed_ = false;
};

}  // namespace tutti
