#include "context/growth.h"

#include "bootstrap/lobby_visit.h"
#include "bootstrap/rendezvous.h"
#include "bootstrap/tracker.h"
#include "group/member_tree.h"
#include "support/interrupt.h"

namespace tutti {
namespace {

constexpr Duration interval_of_word_to_wait = 250ms;

// Only the leader talks to the newcomers, and the members to O(log N) of each other.
class MemberBootstrap final : public Bootstrap {
 public:
  MemberBootstrap(const World& world, const Group& parent, const Group& copy, int leader, int count)
      : settings_(world.settings()),
        parent_(parent.communicator()),
        copy_(copy.communicator()),
        tree_(copy_, leader),
        count_(count),
        generation_(copy_.services().roster.generation + 1) {}

  int rank() const override { return copy_.group().rank; }
  int size() const override { return copy_.group().size() + count_; }
  const char* name() const override { return "growth"; }
  int generation() const override { return generation_; }

  void await_newcomers(const LobbyAddress& lobby) {
    std::optional<tracker::LobbyVisit> visit;
    if (tree_.is_root() || (!lobby.lasts && !lobby.text.empty())) visit.emplace(visit_lobby(lobby.text));
    Invitation invitation;
    if (visit && tree_.is_root()) invitation = open_tracker(visit->proven_user_key(), lobby.lasts);
    const std::string written = tree_.spread(Writer().put(invitation).bytes());
    if (visit) visit->say(tracker::begin(tracker::Kind::invitation).put_text(written).bytes());
    if (tree_.is_root()) lead(invitation, lobby.text);
    tree_.spread();
  }

  std::shared_ptr<const RankTable> all_gather(const std::string& mine, Duration timeout) override {
    const std::string of_members = tree_.collect(mine);
    Writer of_all;
    if (rendezvous_) rendezvous_->gather(of_members, timeout)->put(of_all);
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

  void admit_newcomers(Duration timeout) noexcept {
    has_agreed_ = true;
    try {
      if (rendezvous_) rendezvous_->conclude(timeout);
    } catch (const std::exception&) {
      // The members have gone on. A newcomer that has not heard leaves, which fails the grown group.
    }
    close();
  }

  void dismiss_newcomers(const Error& cause) noexcept {
    if (rendezvous_) rendezvous_->leave(cause);
    close();
  }

 private:
  void close() noexcept {
    rendezvous_.reset();
    tracker_.reset();
  }

  Duration patience() const { return std::min(parent_.monitor().timeout(), settings_.duration("TUTTI_TIMEOUT")); }

  void check_wait() {
    check_interrupt();
    if (has_agreed_) return;
    parent_.group().check();
    copy_.group().check();
    if (!tree_.is_root() || since_word_.lap() < std::min(interval_of_word_to_wait, patience() / 4)) return;
    since_word_.reset();
    tree_.keep_waiting();
  }

  tracker::LobbyVisit visit_lobby(const std::string& address) {
    tracker::Directions directions = tracker::directions_to(tracker::parse_address(address), settings_);
    directions.retries = directions.retries.value_or(2);
    return {directions, patience(), [this](Duration) { check_wait(); }};
  }

  // It demands what the lobby did. Only a lobby on loopback demands nothing.
  Invitation open_tracker(const std::string& user_key, bool does_lobby_last) {
    tracker::Charter charter = tracker::charter_from(settings_);
    if (charter.secret.empty()) charter.secret = user_key;
    if (charter.secret.empty()) charter.host = "127.0.0.1";
    charter.rules = {.size = 1 + count_, .until = TUTTI_TRACKER_UNTIL_INIT};
    charter.job = to_hex(random_value<Secret>());
    tracker_ = std::make_unique<tracker::Tracker>(charter, settings_);
    return {tracker_->address(), charter.job, copy_.group().size(), generation_, does_lobby_last};
  }

  void lead(const Invitation& invitation, const std::string& lobby) {
    awaiting_newcomers_.emplace();
    try {
      rendezvous_.emplace(Rendezvous::lead(invitation, count_, settings_, [this] {
        check_wait();
        if (awaiting_newcomers_ && awaiting_newcomers_->lap() > patience()) throw Error(TUTTI_ERROR_TIMEOUT, "");
      }));
    } catch (const Error& error) {
      if (error.code() != TUTTI_ERROR_TIMEOUT || parent_.group().has_failed() || copy_.group().has_failed()) throw;
      fail(TUTTI_ERROR_TIMEOUT,
           "{} did not come within {} s. Each must call tutti_join, with TUTTI_JOIN={} and the job's secret.",
           count_ == 1 ? "the newcomer" : fmt::format("some of the {} newcomers", count_), to_seconds(patience()),
           lobby);
    }
    awaiting_newcomers_.reset();
  }

  // These three are not used once the new world stands.
  const Settings& settings_;
  Communicator& parent_;
  Communicator& copy_;
  MemberTree tree_;
  int count_;
  int generation_;

  // The leader's.
  std::unique_ptr<tracker::Tracker> tracker_;
  std::optional<Rendezvous> rendezvous_;
  std::optional<Stopwatch> awaiting_newcomers_;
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
  const Duration timeout = world.settings().duration("TUTTI_TIMEOUT");
  const GroupState& state = copy.communicator().group();
  std::shared_ptr<MemberBootstrap> bootstrap;
  std::shared_ptr<World> grown;
  bool is_complete = false;
  try {
    bootstrap = std::make_shared<MemberBootstrap>(world, parent, copy, leader, count);
    bootstrap->await_newcomers(lobby);
    grown = std::make_shared<World>(world.groups().context(), world.settings(), bootstrap);
    bootstrap->all_gather("", timeout);
    is_complete = true;
  } catch (...) {
    fail_growth(parent, copy);
  }
  try {
    // Without this rank's part in the last gather, nobody's growth is complete.
    if (!grown) world.groups().call_off_growth(copy);
    if (grown && world.groups().settle_growth(parent, copy, is_complete)) {
      bootstrap->admit_newcomers(timeout);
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
