// Reaches one rank, at the first of its addresses that proves to be that rank. Only the control thread calls.
#pragma once

#include <span>

#include "peers/caller.h"
#include "peers/dialer.h"
#include "peers/roster.h"

namespace tutti {

class RankDialer final : Dialer {
 public:
  // With `taken`, it tries only the rank's other addresses that lead away from this host.
  RankDialer(const Roster& roster, std::span<const Interface> own_interfaces, int peer_rank, Caller caller,
             const std::optional<IpAddress>& taken = {});

  // The proven connection, or null so far. Throws once every address has failed: TUTTI_ERROR_PEER where the rank's
  // host says that it is no longer there.
  std::unique_ptr<Connection> connect();
  bool has_reached_host() const;
  // Adds what to wait for, and returns when to connect again at the latest.
  Instant add_events(std::vector<pollfd>& events) const;

 private:
  std::optional<Handshake> handshake_with(Target& target) override;
  Duration pause_after_failure(Target& target, Duration now) override;
  [[noreturn]] void give_up() const;

  const Roster& roster_;
  std::span<const Interface> own_interfaces_;
  int peer_rank_;
  int own_name_;
  Instant begun_ = Clock::now();
  // Longer, and a host that can never be reached would take too long to report.
  Duration give_up_at_ = 60s;
  bool was_refused_ = false;
};

}  // namespace tutti
