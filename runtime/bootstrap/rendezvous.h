// Where one growth's newcomers meet the member that leads it: a tracker in the leader's process, at which the leader
// stands for all members. It blocks the calling thread.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "bootstrap/bootstrap.h"

namespace tutti {

struct Invitation {
  std::string address;  // Of the tracker.
  std::string job;      // Random. It keeps the growth apart from any other at that port.
  int members = 0;
  int generation = 0;
  bool does_lobby_last = false;  // It is in no member's process.

  static auto fields(auto& self) {
    return std::tie(self.address, self.job, self.members, self.generation, self.does_lobby_last);
  }
};

class Rendezvous {
 public:
  // These two return once all newcomers have come. Whatever waits calls `check`, which may throw.
  static Rendezvous lead(const Invitation& invitation, int newcomers, const Settings& settings,
                         std::function<void()> check);
  static Rendezvous attend(const Invitation& invitation, const Settings& settings, std::function<void()> check);

  // In the grown world. The first is for a newcomer.
  int rank() const { return invitation_.members + worker_->rank() - 1; }
  int size() const { return invitation_.members + worker_->size() - 1; }

  // The texts of all members and newcomers. The leader passes those of the members, as RankTable::put writes them.
  std::shared_ptr<const RankTable> gather(const std::string& mine, Duration timeout);
  // Made of the user's key, where that is what all have proven.
  std::optional<Secret> key(Duration timeout);
  // The leader's word that the members have agreed on the growth. A newcomer waits for it.
  void conclude(Duration timeout);
  // Tells the others.
  void leave(const Error& cause) noexcept { worker_->note_abort(cause); }

 private:
  Rendezvous(const Invitation& invitation, int rank, int size, const Settings& settings, std::function<void()> check);

  Invitation invitation_;
  std::unique_ptr<Bootstrap> worker_;
};

}  // namespace tutti
