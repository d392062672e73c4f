#include "context/world.h"

#include <algorithm>

#include "context/calibration.h"
#include "context/routes.h"
#include "engine/gpu/rank_gpu.h"
#include "health/watchdog.h"
#include "topology/home.h"

namespace tutti {
namespace {

// After a failure a peer may be stopped or cut off, and never take what is left. Healthy groups' data still gets time.
constexpr Duration data_patience_after_failure = 10s;
constexpr Duration control_patience_after_failure = 1s;
// A waiting rank and its watchdog wake some 80 times a second, which for 512 ranks took a whole core.
constexpr int ranks_that_a_core_can_watch = 16;

// A step of finalize that runs out of memory must not keep the later ones from stopping threads.
template <typename Step>
void despite_failure(const Log& log, Step step) noexcept {
  try {
    step();
  } catch (...) {
    log.write(Level::warn, Subsystem::init, "A step of finalize failed: {}", current_error().what());
  }
}

}  // namespace

World::World(Context& context, Settings settings, std::shared_ptr<Bootstrap> bootstrap)
    : settings_(std::move(settings)), bootstrap_(std::move(bootstrap)) {
  try {
    enrol(context);
  } catch (...) {
    // The control thread calls into members that unwinding is about to destroy.
    if (control_) control_->stop({});
    throw;
  }
}

void World::enrol(Context& context) {
  roster_.generation = bootstrap_->generation();
  Enrolment enrolment(*bootstrap_, settings_, roster_);
  enrolment.introduce();
  enrolment.together([&](Writer&) {
    log_ = std::make_unique<Log>(settings_, roster_.own_rank);
    for (const std::string& warning : settings_.warnings()) log_->write(Level::warn, Subsystem::init, "{}", warning);
  });
  enrolment.find_hosts();
  enrolment.publish_addresses();
  std::unique_ptr<net::Plugin> plugin = enrolment.choose_plugin(*log_);
  start_services(context, enrolment, std::move(plugin));
  log_->write(Level::info, Subsystem::init,
              "Tutti {}: rank {} of {} on {} host(s), started by {}; {} kernels; {:.2g} rank(s) per core.",
              TUTTI_VERSION, roster_.own_rank, roster_.size(), roster_.host_names.size(), bootstrap_->name(),
              kernels::simd_target(), enrolment.own_ranks_per_core());
}

void World::start_services(Context& context, Enrolment& enrolment, std::unique_ptr<net::Plugin> plugin) {
  Routes routes = choose_routes(enrolment, roster_, settings_, plugin.get(), *log_);
  Calibration calibration = calibrate(enrolment, roster_, settings_, plugin.get(), routes, *log_);
  const int slowness = std::max(static_cast<int>(enrolment.own_ranks_per_core()) / ranks_that_a_core_can_watch, 1);
  enrolment.together([&](Writer&) {
    // The shared segment is first touched here, and the control thread inherits the CPUs and the memory policy.
    const topology::AtHome at_home;
    control_ =
        std::make_unique<Control>(roster_, enrolment.take_listeners(), settings_.text("TUTTI_LAUNCHER_SOCKET"), *log_);
    growth_outcome_ = std::make_unique<GrowthOutcome>(*control_, roster_);
    mesh_ = std::make_unique<Mesh>(roster_, *control_, std::move(plugin), settings_, *log_, std::move(routes));
    health_ = std::make_unique<Health>(roster_, *control_, *mesh_, settings_, *log_);
    meter_ = std::make_unique<Meter>(roster_, *control_, *health_, *mesh_, slowness);
    watchdog_ = std::make_unique<Watchdog>(roster_, *control_, *health_, *meter_, settings_, *log_, slowness);
    gpu_ = std::make_unique<RankGpu>(*control_, *mesh_, settings_, *log_, enrolment.own_ranks_per_core() <= 0.5);
    mailboxes_ = std::make_unique<MailboxDirectory>(*control_);
    const Pace pace{.timeout = settings_.duration("TUTTI_TIMEOUT"),
                    .caller_may_spin = enrolment.own_ranks_per_core() <= 1,
                    .helper_may_spin = enrolment.own_ranks_per_core() <= 0.5,
                    .slowness = slowness};
    progress_ = std::make_unique<ProgressThread>(pace, mesh_->doorbell(), health_->busy_streams);
    // NOLINTNEXTLINE(modernize-make-unique): it cannot take designated initializers
    services_.reset(new Services{
        .log = *log_,
        .roster = roster_,
        .control = *control_,
        .mesh = *mesh_,
        .health = *health_,
        .meter = *meter_,
        .watchdog = *watchdog_,
        .gpu = *gpu_,
        .progress = *progress_,
        .mailboxes = *mailboxes_,
        .planning = {calibration.machine, std::move(calibration.tuning),
                     plan::parse_algorithm(settings_.text("TUTTI_ALGO")), settings_.flag("TUTTI_REPRODUCIBLE"),
                     wire_named(settings_.text("TUTTI_COMPRESS"))},
    });
    if (const topology::Home& home = topology::home_of_this_thread(); home.numa_node >= 0) {
      // The pool lends this buffer to every call that runs alone.
      topology::keep_at_home(home, services_->scratch.borrow().get(), services_->scratch.buffer_bytes());
    }
    groups_ = std::make_unique<Groups>(context, *services_);
    if (roster_.generation > 0) grown_ = groups_->add_grown();
    control_->subscribe(Topic::net_question, [this](int from, Reader& body, Descriptor) { hear_question(from, body); });
    control_->add_chore(std::bind_front(&tracker::Presence::advance, &presence_));
    control_->start();
  });
}

void World::hear_question(int from, Reader& body) {
  const auto question = body.get<Question>();
  if (question >= Question::growth) return growth_outcome_->hear(from, question);
  if (net::Transport* network = mesh_->network()) network->hear_question(from, question, body);
}

void World::stay_in_touch(tracker::Contact contact) {
  presence_.begin(std::move(contact));
  control_->wake();
}

void World::take_over_abort(const World& later) {
  if (!later_abort_) later_abort_ = later.groups_->abort_of_world();
}

void World::take_over_losses(const World& later) {
  if (later.health_->has_lost_a_rank()) health_->note_lost_rank();
}

World::~World() {
  despite_failure(*log_, [&] { groups_->destroy_all(); });
  const Duration timeout = progress_->pace.timeout;
  const bool has_failed = health_->has_seen_failure();
  despite_failure(*log_, [&] { mesh_->drain(has_failed ? std::min(timeout, data_patience_after_failure) : timeout); });
  control_->stop(has_failed ? control_patience_after_failure : timeout);
  presence_.end(groups_->abort_of_world() ? groups_->abort_of_world() : later_abort_);
  if (health_->has_lost_a_rank()) bootstrap_->note_lost_rank();
}

}  // namespace tutti
