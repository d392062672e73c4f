// Moves a connection off a port that is down or gets no answer, and back. It only says which ports to avoid, and when a
// connection is better replaced. Only listen, connect, accept, review and disconnect come here, and they never overlap.
//
// A port that is down is left as soon as the connection is used. A silent one is left only if the peer has several too.
// Both ranks change to another rail where they can, so every connection to a peer but the first prepares the spare
// ports.
#pragma once

#include <map>
#include <set>
#include <span>

#include "../common/rest.h"
#include "rail.h"

namespace tutti::ib {

// What an endpoint has learnt from its connections.
struct History {
  // Of one port's way to one peer.
  struct Way {
    bool has_worked = false;
    bool is_on_trial = false;  // It has failed, and has not answered since.
    plugin::Rest::Clock::time_point failed_at;
    // Only a new connection can tell whether a silent port works again, and if not, that costs about 2 s.
    plugin::Rest rest{std::chrono::seconds(5)};
  };

  std::map<std::string, std::map<const Port*, Way>> ways;  // By peer.
  std::set<const Port*> warned_of;
};

class Failover {
 public:
  using Rails = std::span<const std::unique_ptr<Rail>>;

  // `usable` are all ports that the connection may take.
  Failover(const tutti_net_host_t& host, History& history, std::string peer_name, std::vector<Port*> usable);

  std::span<Port* const> usable() const { return usable_; }
  bool has_met_peer() const;
  // Whether another port could take the place of the first.
  bool can_move() const;
  bool avoids(const Port& port) const { return avoided_.contains(&port); }
  // Such a port gets little time to connect, since another is known to work.
  bool is_on_trial(const Port& port) const { return ways_.at(&port).is_on_trial && !avoids(port) && &port != woken_; }

  void note_joined(Rails rails);
  // Throws the reason to replace the connection. False where it wants to look again.
  bool review(Rails rails, bool peer_can_move);
  void note_end(Rails rails) noexcept;

 private:
  void wake_one();
  void note_failure(const Port& port) noexcept;
  bool review(Rail& rail, bool peer_can_move);

  const tutti_net_host_t& host_;
  History& history_;
  std::string peer_name_;
  std::map<const Port*, History::Way>& ways_;
  std::vector<Port*> usable_;
  std::set<const Port*> avoided_;
  const Port* woken_ = nullptr;  // From its rest, for want of any other.
  std::vector<Port*> awaited_;   // Avoided, and missed.
};

}  // namespace tutti::ib
