// The newcomer's side of tutti_group_grow: it waits in the job's lobby, and follows one invitation after another until
// a growth stands.
//
// If the leader dies or stops before it says so, the newcomer learns it from another member (context/growth_outcome.h),
// and can take part when the grown group is shrunk. Until then it keeps the new world, unless all members leave that or
// the next invitation comes.
#pragma once

#include "bootstrap/lobby_visit.h"
#include "bootstrap/rendezvous.h"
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
  // A world that this process has built with the members, who may or may not have gone on in it.
  struct Prospect {
    std::shared_ptr<World> world;
    Invitation invitation;
  };
  // Ends whatever waits, once a member has said that they have.
  struct Admitted {};

  void check_wait();
  tracker::LobbyVisit& visit();
  std::string await_invitation();
  bool follow(const std::string& written, Context& context);
  void seek_admission(Context& context);
  void introduce(World& world) noexcept;

  const Settings settings_;
  std::string address_;
  tracker::Directions directions_;
  std::optional<tracker::LobbyVisit> visit_;
  std::optional<Prospect> prospect_;
  tracker::Knock knock_;
  std::string last_failure_;
  Stopwatch waited_;
  bool was_interrupted_ = false;
};

}  // namespace tutti
