// The newcomer's side of tutti_group_grow: it waits in the job's lobby, and follows one invitation after another until
// a growth stands. From then on it shows the lobby that this process is alive.
#pragma once

#include "bootstrap/lobby_visit.h"
#include "context/growth.h"

namespace tutti {

class Newcomer {
 public:
  // Throws where the settings do not say where the job is.
  Newcomer(const tutti_config_t& config, const Settings& settings);
  ~Newcomer();
  Newcomer(const Newcomer&) = delete;
  Newcomer& operator=(const Newcomer&) = delete;

  // Once. It blocks.
  std::shared_ptr<World> join(Context& context);
  // Afterwards. Empty where the lobby is in a member's process, which may die.
  const std::string& lasting_lobby() const { return lasting_lobby_; }

 private:
  void check_for_interrupt();
  std::string await_invitation();

  const Settings settings_;
  std::string address_;
  tracker::Directions directions_;
  std::optional<tracker::LobbyVisit> visit_;
  std::vector<uint64_t> tried_;
  std::string last_failure_;
  Stopwatch waited_;
  bool was_interrupted_ = false;
  std::string lasting_lobby_;
};

}  // namespace tutti
