// Reaches a tracker that may not listen yet, by all its addresses at once. It blocks the calling thread.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "peers/connection.h"
#include "peers/endpoints.h"
#include "support/clock.h"

namespace tutti::tracker {

// The value of TUTTI_TRACKER. Throws where it is not a list of host:port.
std::vector<Endpoint> parse_address(std::string_view text);

struct Directions {
  std::vector<Endpoint> endpoints;
  Secret key{};
  std::string job;  // As for make_key.
  // There is no secret, so `key` is for loopback alone, and the user's key stands in.
  bool may_use_user_key = false;
  std::optional<int> retries;  // None: often, until the timeout.
  // The endpoints are guesses, so another job's tracker there is no error.
  bool are_guesses = false;
  bool encrypts = false;
  // A secret, perhaps empty, that is unfit for encryption. It takes the place of `key`, with the user's key added.
  std::optional<std::string> unfit_secret;
};

// The first connection on which a tracker has proven the key and greeted. `check` gets the time that has passed, at
// least 20 times a second, and may throw. `proven_user_key` gets the user's key if that was the one.
std::unique_ptr<Connection> dial(const Directions& directions, Duration timeout,
                                 const std::function<void(Duration)>& check, std::string* proven_user_key = nullptr);

}  // namespace tutti::tracker
