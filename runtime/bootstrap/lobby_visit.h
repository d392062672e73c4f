// A connection to a tracker's lobby. One thread at a time calls.
#pragma once

#include "bootstrap/tracker_dial.h"

namespace tutti::tracker {

// Of one that has listened before, and so is not just late.
inline constexpr int retries_of_a_known_tracker = 3;

class LobbyVisit {
 public:
  using Check = std::function<void(Duration waited)>;

  // It blocks, and calls `check` as `dial` does.
  LobbyVisit(const Directions& directions, Duration timeout, const Check& check)
      : contact(dial(directions, timeout, check)) {}

  void say(std::string message) const { contact.say(std::move(message)); }
  bool has_ended() const { return has_ended_; }
  // The rest of the next message, which must be of that kind, if one has come. A failure that the tracker sends is
  // thrown.
  std::optional<std::string> take(Kind kind);
  // The same, but it waits. None where the connection has ended.
  std::optional<std::string> await(Kind kind, const Check& check);

  Contact contact;

 private:
  bool has_ended_ = false;
};

// For a launcher, whose process in that place has ended. Without an objection, this uses up a replacement.
Verdict ask_for_replacement(const std::string& address, const Settings& settings, int place, bool has_failed);

}  // namespace tutti::tracker
