#include "context/growth.h"

#include "bootstrap/lobby_visit.h"
#include "bootstrap/rendezvous.h"
#include "bootstrap/tracker.h"
#include "group/member_tree.h"
#include "support/interrupt.h"

namespace tutti {
namespace {

constexpr Duration interval_of_word_to_wait = 250ms;
constexpr Duration wait_worth_a_warning = 30s;

// Only the leader talks to the newcomers, and the members to O(log N) of each other.
class MemberBootstrap final : public Bootstrap {
 public:
  MemberBootstrap(const World& world, const Group& parent, const Group& copy, int leader, int count)
      : settings_(world.settings()),
        log_(world.log()),
        parent_(parent.communicator()),
        copy_(copy.communicator()),
        tree_(copy_, leader),
        count_(count),
        generation_(copy_.services().roster.generation + 1),
        patience_(std::min(parent_.monitor().timeout(), settings_.duration("TUTTI_TIMEOUT"))) {
    // The leader's verdict on a newcomer comes first.
    copy_.monitor().set_timeout(patience_ + 1s);
  }

  int rank() const override { return copy_.group().rank; }
  int size() const override { return copy_.group().size() + count_; }
  const char* name() const override { return "growth"; }
  int generation() const override { return generation_; }

  void await_newcomers(const LobbyAddress& lobby) {
    lobby_ = lobby.text;
    if (tree_.is_root() || (!lobby.lasts && !lobby_.empty())) visit_lobby();
    const Invitation invitation = visit_ && tree_.is_root() ? open_tracker(visit_->contact, lobby.lasts) : Invitation();
    request_ = tracker::begin(tracker::Kind::invitation)
                   .put(count_)
                   .put_text(tree_.spread(Writer().put(invitation).bytes()))
                   .bytes();
    if (visit_) visit_->say(request_);
    if (tree_.is_root()) lead(invitation);
    tree_.spread();
    visit_.reset();
  }

  std::shared_ptr<const RankTable> all_gather(const std::string& mine, Duration /*timeout*/) override {
    const std::string of_members = tree_.collect(mine);
    Writer of_all;
    try {
      if (rendezvous_) rendezvous_->gather(of_members, patience_)->put(of_all);
    } catch (const Error& error) {
      if (!is_newcomers_lateness(error)) throw;
      fail(TUTTI_ERROR_TIMEOUT, "a newcomer has come, but then not answered for {} s. Check that it is not stopped.",
           to_seconds(patience_));
    }
    const std::string table = tree_.spread(of_all.bytes());
    Reader reader(table);
    return std::make_shared<RankTable>(size(), reader);
  }

  // Not every member need have the key file, so the key travels, hidden by the old world's secret.
  std::string agree_on_secret(Duration timeout) override {
    const Proof pad = prove(copy_.services().roster.secret, fmt::format("growth {}", copy_.group().id));
    const auto flip = [&](std::optional<Secret> key) {
      for (size_t i = 0; key && i < pad.size(); ++i) (*key)[i] ^= pad[i];
      return key;
    };
    const std::string hidden =
        tree_.spread(Writer().put(flip(rendezvous_ ? rendezvous_->key(timeout) : std::nullopt)).bytes());
    const std::optional<Secret> key = flip(Reader(hidden).get<std::optional<Secret>>());
    return key ? to_hex(*key) : "";
  }

  void admit_newcomers() noexcept {
    has_agreed_ = true;
    try {
      if (rendezvous_) rendezvous_->conclude(patience_);
    } catch (const std::exception&) {
      // The members have gone on. A newcomer that has not heard asks them.
    }
    close();
  }

  void dismiss_newcomers(const Error& cause) noexcept {
    if (rendezvous_) rendezvous_->leave(cause);
    close();
  }

 private:
  void close() noexcept {
    visit_.reset();
    rendezvous_.reset();
    tracker_.reset();
  }

  bool is_newcomers_lateness(const Error& error) const {
    return error.code() == TUTTI_ERROR_TIMEOUT && !parent_.group().has_failed() && !copy_.group().has_failed();
  }

  void check_wait() {
    check_interrupt();
    if (has_agreed_) return;
    parent_.group().check();
    copy_.group().check();
    if (!tree_.is_root() || since_word_.lap() < std::min(interval_of_word_to_wait, patience_ / 4)) return;
    since_word_.reset();
    tree_.keep_waiting();
  }

  void visit_lobby() {
    tracker::Directions directions = tracker::directions_to(tracker::parse_address(lobby_), settings_);
    directions.retries = directions.retries.value_or(tracker::retries_of_a_known_tracker);
    visit_.emplace(directions, patience_, [this](Duration) { check_wait(); });
  }

  // It demands what the lobby did, and reaches no further.
  Invitation open_tracker(const tracker::Contact& lobby, bool does_lobby_last) {
    tracker::Charter charter = tracker::charter_from(settings_);
    if (charter.secret.empty() && !settings_.flag("TUTTI_ENCRYPT")) charter.secret = lobby.proven_user_key;
    if (lobby.is_loopback_only) charter.host = "127.0.0.1";
    charter.rules = {.size = 1 + count_, .until = TUTTI_TRACKER_UNTIL_INIT, .is_for_growth = true};
    charter.job = to_hex(random_value<Secret>());
    tracker_ = std::make_unique<tracker::Tracker>(charter, settings_);
    return {tracker_->address(), charter.job, copy_.group().size(), generation_, does_lobby_last};
  }

  void watch_lobby() {
    if (!visit_) return;
    if (const std::optional<std::string> complaint = visit_->take(tracker::Kind::knock)) {
      log_.write(Level::warn, Subsystem::group, "Growing group \"{}\": a newcomer cannot reach this rank from {}",
                 parent_.group().name, Reader(*complaint).get_text());
    }
    if (visit_->has_ended()) {
      visit_lobby();
      if (visit_) visit_->say(request_);
    }
    const Duration waited = since_inviting_.lap();
    if (waited > patience_) throw Error(TUTTI_ERROR_TIMEOUT, "");
    if (waited > wait_worth_a_warning && !std::exchange(has_warned_, true)) {
      log_.write(Level::warn, Subsystem::group, "Group \"{}\" has waited {} s for {} newcomer(s) at {}.",
                 parent_.group().name, to_seconds(wait_worth_a_warning), count_, lobby_);
    }
  }

  void lead(const Invitation& invitation) {
    try {
      rendezvous_.emplace(Rendezvous::lead(invitation, count_, settings_, [this] {
        check_wait();
        watch_lobby();
      }));
    } catch (const Error& error) {
      if (!is_newcomers_lateness(error)) throw;
      fail(TUTTI_ERROR_TIMEOUT,
           "{} did not come within {} s. Each must call tutti_join, with TUTTI_JOIN={} and the job's secret.",
           count_ == 1 ? "the newcomer" : fmt::format("some of the {} newcomers", count_), to_seconds(patience_),
           lobby_);
    }
  }

  // What these refer to may end once the new world stands.
  const Settings& settings_;
  const Log& log_;
  Communicator& parent_;
  Communicator& copy_;
  MemberTree tree_;
  int count_;
  int generation_;
  Duration patience_;

  std::string lobby_;
  std::optional<tracker::LobbyVisit> visit_;  // Until the newcomers have come.
  std::string request_;

  // The leader's.
  std::unique_ptr<tracker::Tracker> tracker_;
  std::optional<Rendezvous> rendezvous_;
  Stopwatch since_inviting_;
  bool has_warned_ = false;
  Stopwatch since_word_;
  bool has_agreed_ = false;
};

// In a catch block. The first cause reaches every member.
void fail_growth(const Group& parent, const Group& copy) noexcept {
  Error cause = current_error();
  try {
    cause = {cause.code(), fmt::format("Growing group \"{}\": {}", parent.membership().name, cause.what())};
  } catch (const std::bad_alloc&) {
    // The bare cause will do.
  }
  copy.communicator().fail(cause);
}

}  // namespace

std::shared_ptr<World> grow_world(World& world, const Group& parent, const Group& copy, int leader, int count,
                                  const LobbyAddress& lobby) {
  const GroupState& state = copy.communicator().group();
  std::shared_ptr<MemberBootstrap> bootstrap;
  std::shared_ptr<World> grown;
  bool is_complete = false;
  try {
    bootstrap = std::make_shared<MemberBootstrap>(world, parent, copy, leader, count);
    bootstrap->await_newcomers(lobby);
    grown = std::make_shared<World>(world.groups().context(), world.settings(), bootstrap);
    bootstrap->all_gather("", {});
    is_complete = true;
  } catch (...) {
    fail_growth(parent, copy);
  }
  try {
    // Without this rank's part in the last gather, nobody's growth is complete.
    if (!grown) world.groups().call_off_growth(copy);
    if (grown && world.groups().settle_growth(parent, copy, leader, is_complete)) {
      grown->growth_outcome().note_standing();
      bootstrap->admit_newcomers();
      return grown;
    }
    state.check();
    fail(TUTTI_ERROR_PEER, "Growing group \"{}\": a member or a newcomer was lost before all had met.",
         parent.membership().name);
  } catch (...) {
    if (bootstrap) bootstrap->dismiss_newcomers(current_error());
    throw;
  }
}

}  // namespace tutti
