#include "context/newcomer.h"

#include "bootstrap/rendezvous.h"
#include "bootstrap/tracker_worker.h"
#include "support/environment.h"
#include "support/interrupt.h"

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

// A fault of the newcomer's own, such as a setting, would spoil the next growth too.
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
  // An address that was handed out was in use already.
  if (is_marked) directions_.retries = directions_.retries.value_or(2);
}

Newcomer::~Newcomer() {
  try {
    if (visit_) visit_->say(tracker::begin(tracker::Kind::finalized).bytes());
  } catch (const std::exception&) {
    // Out of memory. The tracker reports that this process vanished.
  }
}

void Newcomer::check_for_interrupt() try { check_interrupt(); } catch (const Error&) {
  was_interrupted_ = true;
  throw;
}

std::string Newcomer::await_invitation() {
  const Duration timeout = settings_.duration("TUTTI_TIMEOUT");
  const auto check = [&](Duration) {
    check_for_interrupt();
    if (waited_.lap() <= timeout) return;
    fail(TUTTI_ERROR_TIMEOUT, "join: no group of the job at {} has taken this process within {} s (TUTTI_TIMEOUT). {}",
         address_, to_seconds(timeout),
         last_failure_.empty() ? "Its members must call tutti_group_grow." : "Its last try ended so: " + last_failure_);
  };
  for (;; check({})) {
    if (!visit_) visit_.emplace(directions_, timeout, [&](Duration) { check_for_interrupt(); });
    visit_->say(tracker::begin(tracker::Kind::knock).put_list(tried_).bytes());
    if (const auto answer = visit_->await(tracker::Kind::invitation, check)) return Reader(*answer).get_text();
    visit_.reset();
    directions_.retries = directions_.retries.value_or(2);
  }
}

std::shared_ptr<World> Newcomer::join(Context& context) {
  const Duration timeout = settings_.duration("TUTTI_TIMEOUT");
  const std::string introduction = tracker::join_message(tracker::describe_self(TUTTI_NO_RANK, 0, settings_));
  for (;;) {
    const std::string written = await_invitation();
    if (tried_.size() == most_remembered_invitations) tried_.erase(tried_.begin());
    tried_.push_back(digest(written));
    const auto invitation = Reader(written).get<Invitation>();
    lasting_lobby_ = invitation.does_lobby_last ? address_ : "";
    std::shared_ptr<NewcomerBootstrap> bootstrap;
    std::shared_ptr<World> world;
    try {
      bootstrap = std::make_shared<NewcomerBootstrap>(
          Rendezvous::attend(invitation, settings_, [this] { check_for_interrupt(); }), invitation.generation);
      world = std::make_shared<World>(context, settings_, bootstrap);
      bootstrap->all_gather("", timeout);
      // The members' agreement may take the timeout itself.
      bootstrap->rendezvous.conclude(2 * timeout);
    } catch (...) {
      const Error cause = current_error();
      if (bootstrap) bootstrap->rendezvous.leave(cause);
      if (was_interrupted_ || (bootstrap && !is_fault_of_another(cause))) throw;
      last_failure_ = cause.what();
      continue;
    }
    if (visit_) visit_->say(introduction);
    return world;
  }
}

}  // namespace tutti
