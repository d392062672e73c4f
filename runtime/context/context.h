// One rank of one world: everything that init builds and finalize releases.
#pragma once

#include <tutti/tutti.h>

#include <memory>
#include <optional>

#include "bootstrap/bootstrap.h"
#include "group/groups.h"

namespace tutti {

class Enrolment;
class RankGpu;

class Context {
 public:
  // All ranks construct together, and fail together.
  explicit Context(const tutti_config_t& config);
  // Completes queued calls, and delivers what was sent.
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  Groups& groups() { return *groups_; }
  const Settings& settings() const { return settings_; }

 private:
  void enrol();
  void start_services(Enrolment& enrolment, std::unique_ptr<net::Plugin> plugin);

  Settings settings_;
  std::unique_ptr<Bootstrap> bootstrap_;
  Roster roster_;
  std::unique_ptr<Log> log_;
  std::unique_ptr<Control> control_;
  std::unique_ptr<Mesh> mesh_;
  std::unique_ptr<Health> health_;
  std::unique_ptr<Watchdog> watchdog_;
  std::unique_ptr<RankGpu> gpu_;
  std::unique_ptr<MailboxDirectory> mailboxes_;
  std::unique_ptr<ProgressThread> progress_;
  std::unique_ptr<Services> services_;
  std::unique_ptr<Groups> groups_;
};

}  // namespace tutti
