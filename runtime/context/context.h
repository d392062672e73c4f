// One rank through all its worlds: that of its init or join, and one more for each group that it has grown.
// Any thread may call.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <thread>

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
  // After a join, it is the group that has taken this rank.
  GroupHandle world() const { return first_->grown() != 0 ? first_->grown() : first_->groups().world(); }

  // In the newest world that has one of that name.
  GroupHandle find(const std::string& name);
  // A later world ends with its last group, on a thread of its own, since that may wait for a rank that is cut off.
  // False where the handle is stale.
  bool destroy(GroupPin pin, GroupHandle group);
  // Opens a lobby in this process, unless the job has a tracker that lasts.
  const std::string& job_address();
  GroupHandle grow(const Group& parent, Sequencer::Entry& entry, int count);
  // As Groups::leave, in all worlds.
  std::optional<Error> leave();

 private:
  struct Ending {
    std::atomic<bool> is_over{false};
    std::jthread thread;
  };

  std::shared_ptr<World> world_of(const Groups& groups);
  void let_go_of(const std::shared_ptr<World>& world);
  void end_if_empty(std::shared_ptr<World> world) noexcept;
  LobbyAddress known_lobby();

  std::unique_ptr<Newcomer> newcomer_;
  std::shared_ptr<World> first_;
  std::string tracker_address_;

  std::mutex mutex_;
  std::list<std::shared_ptr<World>> later_;  // Oldest first.
  std::list<Ending> endings_;
  std::unique_ptr<tracker::Tracker> own_lobby_;
};

}  // namespace tutti
