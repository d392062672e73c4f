// A connection to a tracker's lobby. One thread at a time calls.
#pragma once

#include "bootstrap/tracker_dial.h"
#include "bootstrap/tracker_wire.h"

namespace tutti::tracker {

class LobbyVisit {
 public:
  using Check = std::function<void(Duration waited)>;

  // It blocks, and calls `check` as `dial` does.
  LobbyVisit(const Directions& directions, Duration timeout, const Check& check)
      : connection_(dial(directions, timeout, check, &proven_user_key_)) {}

  // Empty unless the tracker has demanded the user's key.
  const std::string& proven_user_key() const { return proven_user_key_; }

  void say(std::string message);
  // The rest of the next message, which must be of that kind. None where the connection has ended. It throws a failure
  // that the tracker sends, or what `check` throws.
  std::optional<std::string> await(Kind kind, const Check& check);

 private:
  std::string proven_user_key_;
  std::unique_ptr<Connection> connection_;
};

// For a launcher. Whether the job at the tracker still runs, and may have another replacement, which this uses up.
bool ask_for_replacement(const std::string& address, const Settings& settings);

}  // namespace tutti::tracker
