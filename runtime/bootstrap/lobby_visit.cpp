#include "bootstrap/lobby_visit.h"

#include <poll.h>

namespace tutti::tracker {

void LobbyVisit::say(std::string message) {
  connection_->queue({.body = std::move(message)});
  connection_->flush();
}

std::optional<std::string> LobbyVisit::await(Kind kind, const Check& check) {
  for (Stopwatch stopwatch;; check(stopwatch.lap())) {
    std::optional<Message> message;
    try {
      message = receive_or_rest(*connection_);
    } catch (const Error&) {
      return {};
    }
    if (message) return answer_in(*message, kind);
  }
}

bool ask_for_replacement(const std::string& address, const Settings& settings) {
  constexpr Duration patience = 10s;
  const auto check = [&](Duration waited) {
    if (waited > patience) fail(TUTTI_ERROR_TIMEOUT, "The tracker at {} does not answer.", address);
  };
  Directions directions = directions_to(parse_address(address), settings);
  directions.retries = 1;
  LobbyVisit visit(directions, patience, check);
  visit.say(begin(Kind::replacement).bytes());
  const std::optional<std::string> answer = visit.await(Kind::replacement, check);
  return answer && Reader(*answer).get_flag();
}

}  // namespace tutti::tracker
