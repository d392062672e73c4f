#include "bootstrap/lobby_visit.h"

namespace tutti::tracker {

std::optional<std::string> LobbyVisit::take(Kind kind) {
  std::optional<Message> message;
  try {
    contact.connection->flush();
    message = contact.connection->receive();
  } catch (const Error&) {
    has_ended_ = true;
  }
  return message ? std::optional(answer_in(*message, kind)) : std::nullopt;
}

std::optional<std::string> LobbyVisit::await(Kind kind, const Check& check) {
  for (Stopwatch stopwatch;; check(stopwatch.lap())) {
    if (std::optional<std::string> answer = take(kind); answer || has_ended_) return answer;
    rest(*contact.connection);
  }
}

Verdict ask_for_replacement(const std::string& address, const Settings& settings, int place, bool has_failed) {
  const auto check = [&](Duration waited) {
    if (waited > patience_with_refusals) fail(TUTTI_ERROR_TIMEOUT, "the tracker at {} does not answer", address);
  };
  LobbyVisit visit(directions_to(parse_address(address), settings), patience_with_refusals, check);
  visit.say(begin(Kind::replacement).put(place).put_flag(has_failed).bytes());
  const std::optional<std::string> answer = visit.await(Kind::replacement, check);
  if (!answer) fail(TUTTI_ERROR_NETWORK, "the connection to the tracker at {} has ended", address);
  return Reader(*answer).get<Verdict>();
}

}  // namespace tutti::tracker
