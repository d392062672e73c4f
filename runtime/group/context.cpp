#include "group/context.h"

#include <unistd.h>

#include "group/enrolment.h"

namespace tutti {
namespace {

// Enough for a connection and a few messages. A peer that takes longer is stopped or cut off.
constexpr Duration farewell_after_failure = 1s;

}  // namespace

Context::Context(const tutti_config_t& config)
    : settings_(environ, config.settings), bootstrap_(start_bootstrap(config, settings_)) {
  try {
    enrol();
  } catch (...) {
    // The control thread calls into members that unwinding is about to destroy.
    if (control_) control_->stop({});
    bootstrap_->end_gathers();
    throw;
  }
  bootstrap_->end_gathers();
}

void Context::enrol() {
  Enrolment enrolment(*bootstrap_, settings_, roster_);
  enrolment.introduce();
  enrolment.together([&](Writer&) {
    log_ = std::make_unique<Log>(settings_, roster_.own_rank);
    for (const std::string& warning : settings_.warnings()) log_->write(Level::warn, Subsystem::init, "{}", warning);
  });
  enrolment.find_hosts();
  enrolment.publish_addresses();
  std::unique_ptr<net::Plugin> plugin = enrolment.choose_plugin(*log_);
  enrolment.together([&](Writer&) { start_services(enrolment, std::move(plugin)); });
  log_->write(Level::info, Subsystem::init,
              "Tutti {}: rank {} of {} on {} host(s), started by {}; {} kernels; {:.2g} rank(s) per core.",
              TUTTI_VERSION, roster_.own_rank, roster_.size(), roster_.host_names.size(), bootstrap_->name(),
              kernels::simd_target(), enrolment.own_ranks_per_core());
}

void Context::start_services(Enrolment& enrolment, std::unique_ptr<net::Plugin> plugin) {
  control_ = std::make_unique<Control>(roster_, enrolment.take_listeners(), *log_);
  mesh_ = std::make_unique<Mesh>(roster_, *control_, std::move(plugin), settings_, *log_);
  health_ = std::make_unique<Health>(*control_, *mesh_, *log_);
  services_.reset(new Services{
      .log = *log_,
      .roster = roster_,
      .control = *control_,
      .mesh = *mesh_,
      .health = *health_,
      .machine = {.ranks_per_core = std::max(enrolment.most_ranks_per_core(), 1.0)},
      .forced_algorithm = plan::parse_algorithm(settings_.text("TUTTI_ALGO")),
      .reproducible = settings_.flag("TUTTI_REPRODUCIBLE"),
      .timeout = settings_.duration("TUTTI_TIMEOUT"),
      .caller_may_spin = enrolment.own_ranks_per_core() <= 1,
      .helper_may_spin = enrolment.own_ranks_per_core() <= 0.5,
  });
  groups_ = std::make_unique<Groups>(*services_);
  control_->start();
}

Context::~Context() {
  groups_->destroy_all();
  // After a failure, peers may never take what is still unsent.
  const Duration patience = health_->has_seen_failure() ? farewell_after_failure : services_->timeout;
  mesh_->drain(patience);
  control_->stop(patience);
  if (control_->has_lost_a_rank()) bootstrap_->note_lost_rank();
}

}  // namespace tutti
