// Reaches a tracker that may not listen yet, by all its addresses at once. It blocks the calling thread.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "bootstrap/tracker_wire.h"
#include "peers/departure.h"
#include "peers/dialer.h"
#include "support/clock.h"
#include "support/settings.h"

namespace tutti::tracker {

struct Directions {
  std::vector<Endpoint> endpoints;
  Secret key{};
  std::string job;  // As for make_key.
  // There is no secret, so `key` is for loopback alone, and the user's key stands in.
  bool may_use_user_key = false;
  std::optional<int> retries;  // None: often, until the timeout.
  // The endpoints are guesses, so another job's tracker there is no error.
  bool are_guesses = false;
  const char* source = "TUTTI_TRACKER";  // Of the endpoints, for messages.
  bool encrypts = false;
  // A secret, perhaps empty, that is unfit for encryption. It takes the place of `key`, with the user's key added.
  std::optional<std::string> unfit_secret;
};

// The value of the setting `source`. Throws where it is not a list of host:port.
std::vector<Endpoint> parse_address(std::string_view text, const char* source = "TUTTI_TRACKER");
// With the secret, retries and encryption of the settings.
Directions directions_to(std::vector<Endpoint> endpoints, const Settings& settings, const std::string& job = {});

// A connection on which a tracker has proven the key and greeted.
struct Contact {
  std::unique_ptr<Connection> connection;
  std::string proven_user_key;  // Empty unless that was the key.
  bool is_loopback_only = false;
  Directions way_back;  // It needs no name service.

  // What the socket does not take at once waits for the connection's next flush.
  void say(std::string message) const {
    connection->queue({.body = std::move(message)});
    connection->flush();
  }
};

// `check` gets the time that has passed, at least 20 times a second, and may throw.
Contact dial(const Directions& directions, Duration timeout, const std::function<void(Duration)>& check);
// For a caller that must not block. The directions must outlive it.
std::unique_ptr<Dialer> make_dialer(const Directions& directions);

// Sleeps until the connection has news, for a twentieth of a second at most.
void rest(const Connection& connection);
// The message without its kind. Throws where it is a failure, or not what was wanted.
std::string answer_in(const Message& message, Kind wanted);
[[noreturn]] void fail_for_garbled_answer();

}  // namespace tutti::tracker
