// A second connection to a rank on another host, which carries nothing. A kernel resets a dead process's connection if
// that holds unread data, as a firewall may for a rank that lives. This one it closes in order. So may a proxy, which
// is why a lifeline only names a rank as dead, and takes none out of a shrink's count. Only the control thread calls.
#pragma once

#include <array>

#include "peers/rank_dialer.h"
#include "peers/ready_sockets.h"

namespace tutti {

class Lifeline {
 public:
  Lifeline(const Roster& roster, std::span<const Interface> own_interfaces, int peer_rank)
      : roster_(roster), own_interfaces_(own_interfaces), peer_rank_(peer_rank) {}

  // In the handshake, the dialling rank calls itself its rank plus the size of the world.
  void dial() { dial_at_ = Clock::now(); }
  void adopt(std::unique_ptr<Connection> connection);
  // One that this rank has dialled and lost is dialled again, but only while `is_needed`.
  void advance(const ReadySockets& ready, bool is_needed);
  Instant add_events(std::vector<pollfd>& events) const;

  // Whether there has been one that the rank's end would close in order. For that it must have read the handshake.
  bool is_established() const { return is_established_; }
  void note_established() { is_established_ = true; }
  // Whether the rank's kernel has closed a connection in order since the last sign of life.
  bool was_closed() const { return was_closed_; }
  // For the peer's other connections.
  void note_end(const Connection& connection) { was_closed_ |= connection.was_closed_in_order(); }
  void note_life() { was_closed_ = false; }

 private:
  void advance_dialling();

  const Roster& roster_;
  std::span<const Interface> own_interfaces_;
  int peer_rank_;
  std::optional<Instant> dial_at_;
  std::optional<RankDialer> dialer_;
  std::array<std::unique_ptr<Connection>, 2> connections_;  // Accepted, and dialled.
  bool is_established_ = false;
  bool was_closed_ = false;
};

}  // namespace tutti
