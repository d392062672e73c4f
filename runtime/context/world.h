// One rank of one world: everything that init, or a growth, builds.
#pragma once

#include <tutti/tutti.h>

#include <memory>
#include <optional>

#include "bootstrap/bootstrap.h"
#include "bootstrap/presence.h"
#include "context/growth_outcome.h"
#include "group/groups.h"

namespace tutti {

class Enrolment;
class RankGpu;

class World {
 public:
  // All ranks construct together, and fail together.
  World(Context& context, Settings settings, std::shared_ptr<Bootstrap> bootstrap);
  // Completes queued calls, and delivers what was sent.
  ~World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  Groups& groups() { return *groups_; }
  const Settings& settings() const { return settings_; }
  // Of a world that a growth has made: a group of all its ranks that, unlike the world's own, can be destroyed.
  GroupHandle grown() const { return grown_; }
  GrowthOutcome& growth_outcome() { return *growth_outcome_; }
  const Log& log() const { return *log_; }

  // The rest is for a rank's first world, which speaks for it to the launcher and the tracker.
  void stay_in_touch(tracker::Contact contact);
  bool has_tracker() const { return presence_.is_held(); }
  // The launcher's shutdown must not wait for a rank that a later world has lost,
  void take_over_losses(const World& later);
  // and the tracker hears of one that was aborted. After both have left.
  void take_over_abort(const World& later);

 private:
  void enrol(Context& context);
  void hear_question(int from, Reader& body);
  void start_services(Context& context, Enrolment& enrolment, std::unique_ptr<net::Plugin> plugin);

  Settings settings_;
  std::shared_ptr<Bootstrap> bootstrap_;
  tracker::Presence presence_;
  std::optional<Error> later_abort_;
  Roster roster_;
  std::unique_ptr<Log> log_;
  std::unique_ptr<Control> control_;
  std::unique_ptr<GrowthOutcome> growth_outcome_;
  std::unique_ptr<Mesh> mesh_;
  std::unique_ptr<Health> health_;
  std::unique_ptr<Meter> meter_;
  std::unique_ptr<Watchdog> watchdog_;
  std::unique_ptr<RankGpu> gpu_;
  std::unique_ptr<MailboxDirectory> mailboxes_;
  std::unique_ptr<ProgressThread> progress_;
  std::unique_ptr<Services> services_;
  std::unique_ptr<Groups> groups_;
  GroupHandle grown_ = 0;
};

}  // namespace tutti
