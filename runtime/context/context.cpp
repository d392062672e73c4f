#include "context/context.h"

#include <unistd.h>

#include <algorithm>

#include "bootstrap/tracker.h"
#include "context/newcomer.h"
#include "support/thread.h"
#include "support/user_key.h"

namespace tutti {

Context::Context(const tutti_config_t& config, Start start) {
  const Settings settings(environ, config.settings);
  if (start == Start::join) {
    newcomer_ = std::make_unique<Newcomer>(config, settings);
    first_ = newcomer_->join(*this);
    tracker_address_ = newcomer_->address();
    return;
  }
  const std::shared_ptr<Bootstrap> bootstrap = start_bootstrap(config, settings);
  try {
    try {
      tracker_address_ = settings.text("TUTTI_TRACKER");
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
  first_->stay_in_touch(bootstrap->take_contact());
  bootstrap->take_seats();
}

Context::~Context() = default;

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
  const GroupHandle group = first_->groups().find(name);
  return group == first_->groups().world() ? world() : group;
}

void Context::end_if_empty(std::shared_ptr<World> world) noexcept {
  if (world == first_ || !world->groups().has_only_the_world()) return;
  let_go_of(world);
  try {
    const std::lock_guard lock(mutex_);
    endings_.remove_if([](const Ending& ending) { return ending.is_over.load(); });
    Ending& ending = endings_.emplace_back();
    ending.thread = start_thread("tutti-ending", [&ending, world = std::move(world)]() mutable {
      world.reset();
      ending.is_over = true;
    });
  } catch (const std::exception&) {
    // Then it has ended on this thread.
  }
}

bool Context::destroy(GroupPin pin, GroupHandle group) {
  std::shared_ptr<World> world = world_of(pin->owner());
  pin = {};
  bool was_there = true;
  try {
    was_there = world->groups().destroy(group);
  } catch (...) {
    end_if_empty(std::move(world));
    throw;
  }
  end_if_empty(std::move(world));
  return was_there;
}

const std::string& Context::job_address() {
  if (first_->has_tracker()) return tracker_address_;
  const std::lock_guard lock(mutex_);
  if (!own_lobby_) {
    tracker::Charter charter = tracker::charter_from(settings());
    // Also on loopback, since the job itself may have a secret that its launcher gave it.
    if (charter.secret.empty() && !settings().flag("TUTTI_ENCRYPT")) charter.secret = user_key();
    charter.rules.until = TUTTI_TRACKER_UNTIL_DESTROYED;
    own_lobby_ = std::make_unique<tracker::Tracker>(charter, settings());
  }
  return own_lobby_->address();
}

LobbyAddress Context::known_lobby() {
  if (first_->has_tracker()) return {tracker_address_, true};
  const std::lock_guard lock(mutex_);
  return {own_lobby_ ? own_lobby_->address() : "", false};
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
    first_->take_over_abort(*world);
    let_go_of(world);
  }
  return untold;
}

}  // namespace tutti
