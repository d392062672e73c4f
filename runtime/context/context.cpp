#include "context/context.h"

#include <unistd.h>

#include <algorithm>

#include "bootstrap/tracker.h"
#include "context/newcomer.h"
#include "support/user_key.h"

namespace tutti {

Context::Context(const tutti_config_t& config, Start start) {
  const Settings settings(environ, config.settings);
  if (start == Start::join) {
    newcomer_ = std::make_unique<Newcomer>(config, settings);
    first_ = newcomer_->join(*this);
    lasting_lobby_ = newcomer_->lasting_lobby();
    return;
  }
  const std::shared_ptr<Bootstrap> bootstrap = start_bootstrap(config, settings);
  try {
    try {
      lasting_lobby_ = bootstrap->lasting_tracker();
      first_ = std::make_shared<World>(*this, settings, bootstrap);
    } catch (const std::bad_alloc&) {
      // Between two gathers, so the others have not been told.
      bootstrap->abandon(fmt::format("init failed on rank {}: Out of memory.", bootstrap->rank()));
      throw;
    }
  } catch (...) {
    bootstrap->note_abort(current_error());
    bootstrap->end_gathers();
    throw;
  }
  bootstrap->end_gathers();
  bootstrap->take_seats();
}

Context::~Context() = default;

// Its last holder ends it, outside the lock.
void Context::let_go_of(const std::shared_ptr<World>& world) {
  first_->take_over_losses(*world);
  const std::lock_guard lock(mutex_);
  later_.remove(world);
}

std::shared_ptr<World> Context::world_of(const Groups& groups) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find_if(later_, [&](const auto& world) { return &world->groups() == &groups; });
  return found == later_.end() ? first_ : *found;
}

GroupHandle Context::find(const std::string& name) {
  const std::lock_guard lock(mutex_);
  for (auto world = later_.rbegin(); world != later_.rend(); ++world) {
    const GroupHandle group = (*world)->groups().look_up(name);
    if (group != 0 && group != (*world)->groups().world()) return group;
  }
  return first_->groups().find(name);
}

bool Context::destroy(Groups& owner, GroupHandle group) {
  const std::shared_ptr<World> world = world_of(owner);
  const auto let_go_if_empty = [&] {
    if (world != first_ && owner.has_only_the_world()) let_go_of(world);
  };
  try {
    if (!owner.destroy(group)) return false;
  } catch (...) {
    let_go_if_empty();
    throw;
  }
  let_go_if_empty();
  return true;
}

const std::string& Context::job_address() {
  if (!lasting_lobby_.empty()) return lasting_lobby_;
  const std::lock_guard lock(mutex_);
  if (!own_lobby_) {
    tracker::Charter charter = tracker::charter_from(settings());
    // Also on loopback, since the job itself may have a secret that its launcher gave it.
    if (charter.secret.empty()) charter.secret = user_key();
    charter.rules.until = TUTTI_TRACKER_UNTIL_DESTROYED;
    own_lobby_ = std::make_unique<tracker::Tracker>(charter, settings());
  }
  return own_lobby_->address();
}

LobbyAddress Context::known_lobby() {
  const std::lock_guard lock(mutex_);
  return {own_lobby_ ? own_lobby_->address() : lasting_lobby_, !lasting_lobby_.empty()};
}

GroupHandle Context::grow(const Group& parent, Sequencer::Entry& entry, int count) {
  const std::shared_ptr<World> world = world_of(parent.owner());
  const LobbyAddress lobby = known_lobby();
  std::list<std::shared_ptr<World>> grown(1);
  const auto [copy, leader] = world->groups().begin_growth(parent, entry, count, !lobby.text.empty());
  if (count == 0) return copy;
  try {
    grown.front() = grow_world(*world, parent, *group_table().pin(copy), leader, count, lobby);
  } catch (...) {
    world->groups().discard(copy);
    throw;
  }
  world->groups().discard(copy);
  const GroupHandle group = grown.front()->grown();
  const std::lock_guard lock(mutex_);
  later_.splice(later_.end(), grown);
  return group;
}

std::optional<Error> Context::leave() {
  std::optional<Error> untold = first_->groups().leave();
  // A growth that another thread is in may still add a world.
  for (std::unique_lock lock(mutex_); !later_.empty(); lock.lock()) {
    const std::shared_ptr<World> world = later_.front();
    lock.unlock();
    if (const std::optional<Error> failure = world->groups().leave(); !untold) untold = failure;
    let_go_of(world);
  }
  return untold;
}

}  // namespace tutti
