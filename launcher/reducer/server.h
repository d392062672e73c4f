// The reducer: one thread that admits leaders, seats them in their rails, and lets the rails take turns.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "served_rail.h"

namespace tutti::reducer {

class Server {
 public:
  // A leader must prove one of the keys.
  Server(std::vector<Descriptor> listeners, std::vector<Secret> keys, size_t memory_bytes);

  // Serves until that descriptor can be read. It may be called again.
  void run_until(int fd);

 private:
  // A connection is a visitor until it has a seat.
  struct Guest {
    Peer peer;
    Instant arrival;
    std::list<int>::iterator in_visitors;
    std::string inbox;
    bool is_greeted = false;
    Challenge challenge;
    Join join;
    std::shared_ptr<ServedRail> rail;
  };

  bool watch(int fd, uint32_t events) const;
  void handle(int fd, uint32_t events);
  void accept_visitors();
  bool accept_one(const Descriptor& listener);
  bool make_room();
  bool interview(Guest& guest);
  void seat(Guest& guest);
  void drop(int fd);
  void tick();

  std::vector<Descriptor> listeners_;
  std::vector<Secret> keys_;
  Budget budget_;
  Descriptor epoll_;
  std::map<int, Guest> guests_;
  std::list<int> visitors_;  // The oldest first.
  std::map<RailName, std::shared_ptr<ServedRail>> forming_;
  std::set<std::shared_ptr<ServedRail>> busy_;
  bool may_accept_ = true;
  Instant next_tick_;
  Instant next_warning_;
};

}  // namespace tutti::reducer
