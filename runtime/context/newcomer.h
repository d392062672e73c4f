// The newcomer's side of tutti_group_grow: it waits in the job's lobby, and follows one invitation after another until
// a growth stands.
#pragma once

#include "bootstrap/lobby_visit.h"
#include "context/growth.h"

namespace tutti {

class Newcomer {
 public:
  // Throws where the settings do not say where the job is.
  Newcomer(const tutti_config_t& config, const Settings& settings);

  // Once. It blocks.
  std::shared_ptr<World> join(Context& context);
  const std::string& address() const { return address_; }

 private:
  void check_for_interrupt();
  tracker::LobbyVisit& visit();
  std::string await_invitation();
  void introduce(World& world) noexcept;

  const Settings settings_;
  std::string address_;
  tracker::Directions directions_;
  std::optional<tracker::LobbyVisit> visit_;
  tracker::Knock knock_;
  std::string last_failure_;
  Stopwatch waited_;
  bool was_interrupted_ = false;
};

}  // namespace tutti
