// Spreads the failure of a group to all its members. Any thread may call.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "control/control.h"
#include "health/group_state.h"
#include "link/mesh.h"

namespace tutti {

class Health {
 public:
  Health(Control& control, Mesh& mesh, const Log& log);

  // The state must stay in place until it is removed.
  void add(GroupState& group);
  void remove(const GroupState& group);

  // Does nothing where the group has already failed: the first cause stays.
  void fail(GroupState& group, const Error& cause);
  bool has_seen_failure() const { return has_seen_failure_; }

 private:
  void record(GroupState& group, const Error& cause, Level level);
  void on_notice(Reader& body);

  Control& control_;
  Mesh& mesh_;
  const Log& log_;

  std::atomic<bool> has_seen_failure_{false};
  std::mutex mutex_;
  std::map<uint64_t, GroupState*> groups_;
  // A group can fail on one member while another is still returning from its creation.
  std::deque<std::pair<uint64_t, Error>> early_notices_;
};

}  // namespace tutti
