// A second connection to a rank on another host, which carries nothing. When a process ends, its kernel closes this one
// in order and resets the one for messages. A firewall resets both, and a proxy closes both. Where the rank has several
// addresses, a spare lifeline to another one still tells of its end when an interface has failed.
// All this is good evidence, but no proof. So it names a rank as dead, and takes none out of a shrink's count.
// Only the control thread calls.
//
// It misleads in two cases. A proxy that is killed with a message unread closes this connection and resets the other,
// which looks like a death. And behind a proxy that passes on no resets, a death is named only after
// patience_with_refusals, unless the launcher reports it.
#pragma once

#include <array>

#include "peers/rank_dialer.h"
#include "peers/ready_sockets.h"

namespace tutti {

class Lifeline {
 public:
  Lifeline(const Roster& roster, std::span<const Interface> own_interfaces, int peer_rank)
      : roster_(roster), own_interfaces_(own_interfaces), peer_rank_(peer_rank) {}

  void dial() { lines_[0].dial_at = Clock::now(); }
  void adopt(Caller caller, std::unique_ptr<Connection> connection);
  // One that this rank has dialled and lost is dialled again, but only while `is_needed`.
  void advance(const ReadySockets& ready, bool is_needed);
  Instant add_events(std::vector<pollfd>& events) const;

  // Whether there has been one that the rank's end would close in order. For that it must have read the handshake.
  bool is_established() const { return is_established_; }
  void note_established() { is_established_ = true; }
  // Whether one was closed in order since the last sign of life.
  bool was_closed() const { return was_closed_; }
  void note_life() { was_closed_ = false; }

 private:
  struct Line {
    Caller caller;
    std::optional<IpAddress> taken;  // By the first line, so not for the spare.
    std::optional<Instant> dial_at;
    Instant dialled_at{};
    std::optional<RankDialer> dialer;
    std::array<std::unique_ptr<Connection>, 2> connections;  // Accepted, and dialled.
  };

  void notice_ends(Line& line, const ReadySockets& ready);
  void advance_dialling(Line& line);

  const Roster& roster_;
  std::span<const Interface> own_interfaces_;
  int peer_rank_;
  std::array<Line, 2> lines_{Line{Caller::lifeline}, Line{Caller::spare_lifeline}};
  bool is_established_ = false;
  bool was_closed_ = false;
};

}  // namespace tutti
