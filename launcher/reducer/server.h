// The reducer: one thread that admits leaders, seats them in their rails, and lets the rails take turns.
//
// A connection that has not proven itself in 10 s is dropped. When a leader leaves, the others get the results that
// were complete, and then an error that names it. Neither that nor a stall harms another rail. Connections use Reno,
// and a leader sends at most 1 MiB ahead of its results, or 128 KiB for each reducer if that is more.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "peers/acceptor.h"
#include "served_rail.h"
#include "support/poller.h"

namespace tutti::reducer {

class Server {
 public:
  // A leader must prove one of the keys.
  Server(std::vector<Descriptor> listeners, std::vector<Secret> keys, size_t memory_bytes);

  // Serves until that descriptor can be read. It may be called again.
  void run_until(int fd);

 private:
  // The acceptor keeps it until it has a seat.
  struct Guest {
    Peer peer;
    std::string inbox;
    bool is_greeted = false;
    Challenge challenge;
    Join join;
    std::shared_ptr<ServedRail> rail;
  };

  Acceptor<Guest>::Rules rules_for_visitors();
  void handle(int fd, uint32_t events);
  void interview(std::unique_ptr<Guest>& visitor);
  void seat(Guest& guest);
  void drop(int fd);
  void tick();

  std::vector<Secret> keys_;
  Budget budget_;
  Poller poller_;  // Edge-triggered, with descriptors for ids.
  Acceptor<Guest> acceptor_;
  std::map<int, std::unique_ptr<Guest>> guests_;
  std::map<RailName, std::shared_ptr<ServedRail>> forming_;
  std::set<std::shared_ptr<ServedRail>> busy_;
  Instant accept_by_;
  Instant next_tick_;
  Instant next_warning_;
};

}  // namespace tutti::reducer
