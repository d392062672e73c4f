// One rank through all its worlds: that of its init or join, and one more for each group that it has grown.
// Any thread may call.
#pragma once

#include <list>
#include <mutex>

#include "context/world.h"

namespace tutti {

class Newcomer;
struct LobbyAddress;
namespace tracker {
class Tracker;
}

class Context {
 public:
  enum class Start : uint8_t { init, join };

  Context(const tutti_config_t& config, Start start);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  // Of the first world.
  Groups& groups() { return first_->groups(); }
  const Settings& settings() const { return first_->settings(); }
  // After a join: the group that has taken this rank.
  GroupHandle joined() const { return first_->grown(); }

  // In the newest world that has one of that name.
  GroupHandle find(const std::string& name);
  // A later world ends with its last group. False where the handle is stale.
  bool destroy(Groups& owner, GroupHandle group);
  // Opens a lobby in this process, unless the job has a tracker that lasts.
  const std::string& job_address();
  GroupHandle grow(const Group& parent, Sequencer::Entry& entry, int count);
  // As Groups::leave, in all worlds.
  std::optional<Error> leave();

 private:
  std::shared_ptr<World> world_of(const Groups& groups);
  void let_go_of(const std::shared_ptr<World>& world);
  LobbyAddress known_lobby();

  std::unique_ptr<Newcomer> newcomer_;
  std::shared_ptr<World> first_;
  std::string lasting_lobby_;

  std::mutex mutex_;
  std::list<std::shared_ptr<World>> later_;  // Oldest first.
  std::unique_ptr<tracker::Tracker> own_lobby_;
};

}  // namespace tutti
