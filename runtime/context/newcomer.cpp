#include "context/newcomer.h"

#include <thread>

#include "bootstrap/tracker_worker.h"
#include "support/environment.h"
#include "support/interrupt.h"
#include "support/text.h"

namespace tutti {
namespace {

// More groups of one job than these hardly grow at once.
constexpr size_t most_remembered_invitations = 64;

class NewcomerBootstrap final : public Bootstrap {
 public:
  NewcomerBootstrap(Rendezvous place, int generation) : rendezvous(std::move(place)), generation_(generation) {}

  int rank() const override { return rendezvous.rank(); }
  int size() const override { return rendezvous.size(); }
  const char* name() const override { return "joining"; }
  int generation() const override { return generation_; }
  std::shared_ptr<const RankTable> all_gather(const std::string& mine, Duration timeout) override {
    return rendezvous.gather(mine, timeout);
  }
  std::string agree_on_secret(Duration timeout) override {
    const std::optional<Secret> key = rendezvous.key(timeout);
    return key ? to_hex(*key) : "";
  }

  Rendezvous rendezvous;

 private:
  int generation_;
};

// Any other, such as a setting, may be this newcomer's, and would spoil the next growth too.
bool is_fault_of_another(const Error& error) {
  return error.code() == TUTTI_ERROR_PEER || error.code() == TUTTI_ERROR_ABORTED || error.code() == TUTTI_ERROR_TIMEOUT;
}

}  // namespace

Newcomer::Newcomer(const tutti_config_t& config, const Settings& settings) : settings_(settings) {
  if (const std::optional<Error>& problem = settings.problem()) throw Error(*problem);
  const bool is_marked = settings.find("TUTTI_JOIN") != nullptr;
  // With a RANK, the tracker is that of a launcher which expects this process at init.
  const bool may_ask_tracker = config.bootstrap == TUTTI_BOOTSTRAP_TRACKER || variable("RANK").empty();
  const char* source = is_marked ? "TUTTI_JOIN" : "TUTTI_TRACKER";
  if (is_marked || may_ask_tracker) address_ = settings.text(source);
  if (address_.empty()) {
    fail(TUTTI_ERROR_SETTING,
         "join: TUTTI_JOIN is not set. Set it to the job's address, which a member gets from tutti_job_address. A "
         "process that starts with the job calls tutti_init.");
  }
  directions_ = tracker::directions_to(tracker::parse_address(address_, source), settings);
  directions_.source = source;
  if (is_marked) directions_.retries = directions_.retries.value_or(tracker::retries_of_a_known_tracker);
}

void Newcomer::check_wait() {
  was_interrupted_ = true;
  check_interrupt();
  was_interrupted_ = false;
  if (!prospect_) return;
  GrowthOutcome& outcome = prospect_->world->growth_outcome();
  const bool may_still_stand = outcome.inquire(prospect_->invitation.members);
  if (outcome.stands()) throw Admitted();
  if (!may_still_stand) prospect_.reset();
}

tracker::LobbyVisit& Newcomer::visit() {
  if (visit_ && !visit_->has_ended()) return *visit_;
  if (visit_) directions_.retries = directions_.retries.value_or(tracker::retries_of_a_known_tracker);
  return visit_.emplace(directions_, settings_.duration("TUTTI_TIMEOUT"), [&](Duration) { check_wait(); });
}

std::string Newcomer::await_invitation() {
  const Duration timeout = settings_.duration("TUTTI_TIMEOUT");
  const auto check = [&](Duration) {
    check_wait();
    if (waited_.lap() <= timeout) return;
    fail(TUTTI_ERROR_TIMEOUT, "join: no group of the job at {} has taken this process within {} s (TUTTI_TIMEOUT).",
         address_, to_seconds(timeout));
  };
  try {
    for (;; check({})) {
      visit().say(tracker::begin(tracker::Kind::knock).put(knock_).bytes());
      if (const auto answer = visit().await(tracker::Kind::invitation, check)) return Reader(*answer).get_text();
    }
  } catch (const Error& error) {
    if (was_interrupted_ || (!visit_ && last_failure_.empty())) throw;
    fail(error.code(), "{} {}", error.what(),
         last_failure_.empty() ? "Its members must call tutti_group_grow." : "Its last try ended so: " + last_failure_);
  }
}

void Newcomer::introduce(World& world) noexcept {
  try {
    const int place = settings_.is_given("TUTTI_RESPAWN") ? parse_number<int>(variable("RANK")).value_or(TUTTI_NO_RANK)
                                                          : TUTTI_NO_RANK;
    // This finds a reset that came meanwhile.
    visit().take(tracker::Kind::invitation);
    visit().say(tracker::join_message(tracker::describe_self(place, 0, settings_)));
    world.stay_in_touch(std::move(visit().contact));
  } catch (const std::exception&) {
    // The members have taken this process, whether or not their tracker is still there.
  }
}

// True with the leader's word. Without it, the prospect stays while this process waits for the next invitation.
bool Newcomer::follow(const std::string& written, Context& context) {
  const Duration timeout = settings_.duration("TUTTI_TIMEOUT");
  prospect_.reset();
  if (knock_.tried.size() == most_remembered_invitations) knock_.tried.erase(knock_.tried.begin());
  knock_.tried.push_back(digest(written));
  const auto invitation = Reader(written).get<Invitation>();
  std::shared_ptr<NewcomerBootstrap> bootstrap;
  try {
    bootstrap = std::make_shared<NewcomerBootstrap>(Rendezvous::attend(invitation, settings_, [this] { check_wait(); }),
                                                    invitation.generation);
    const auto world = std::make_shared<World>(context, settings_, bootstrap);
    prospect_ = {world, invitation};
    bootstrap->all_gather("", timeout);
    // The members' agreement may take the timeout itself.
    bootstrap->rendezvous.conclude(2 * timeout);
    prospect_ = {world, invitation};
    return true;
  } catch (const Admitted&) {
    // A leader that is only late must not wait for this process.
    bootstrap->rendezvous.leave({TUTTI_ERROR_ABORTED, "it has heard from another member"});
    throw;
  } catch (const std::exception&) {
    const Error cause = current_error();
    if (bootstrap) bootstrap->rendezvous.leave(cause);
    if (was_interrupted_ || (bootstrap && !is_fault_of_another(cause))) throw;
    last_failure_ = cause.what();
    knock_.complaint = cause.code() == TUTTI_ERROR_NETWORK ? fmt::format("{}: {}", host_name(), cause.what()) : "";
    return false;
  }
}

void Newcomer::seek_admission(Context& context) try {
  while (!follow(await_invitation(), context)) continue;
} catch (const Error&) {
  // The lobby may have been in the leader's process.
  const Duration timeout = settings_.duration("TUTTI_TIMEOUT");
  for (; prospect_ && !was_interrupted_ && waited_.lap() <= timeout; check_wait()) std::this_thread::sleep_for(10ms);
  throw;
}

std::shared_ptr<World> Newcomer::join(Context& context) {
  // A bad TUTTI_TASK_ID must not pass for a leader that cannot be reached.
  tracker::describe_self(TUTTI_NO_RANK, 0, settings_);
  try {
    seek_admission(context);
  } catch (const Admitted&) {
    // The word has come from another member than the leader.
  }
  const Prospect admitted = std::exchange(prospect_, std::nullopt).value();
  if (admitted.invitation.does_lobby_last) introduce(*admitted.world);
  visit_.reset();
  return admitted.world;
}

}  // namespace tutti
