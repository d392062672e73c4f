// Reaches a tracker that may not listen yet, by all its addresses at once. It blocks the calling thread.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "control/connection.h"
#include "control/endpoints.h"
#include "support/clock.h"

namespace tutti::tracker {

// The value of TUTTI_TRACKER. Throws where it is not a list of host:port.
std::vector<Endpoint> parse_address(std::string_view text);

struct Directions {
  std::vector<Endpoint> endpoints;
  Secret key{};
  std::optional<int> retries;  // None: often, until the timeout.
  // The endpoints are guesses, so another job's tracker there is no error.
  bool are_guesses = false;
};

// The first connection on which a tracker has proven the key and greeted. `check` gets the time that has passed, at
// least 20 times a second, and may throw.
std::unique_ptr<Connection> dial(const Directions& directions, Duration timeout,
                                 const std::function<void(Duration)>& check);

}  // namespace tutti::tracker
