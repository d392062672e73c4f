// The members' side of tutti_group_grow. They and the newcomers go through init together, which makes a new world.
//
// Newcomers wait in a tracker's lobby. One member, the leader, opens a tracker for this growth and invites them to it.
// There it stands for all members, whose answers travel along a binomial tree on a private copy of the group. So a
// member has O(log N) connections, and the leader one more for each newcomer. If they are slow to come, a member warns
// after 30 s.
//
// At the end the members agree, as in a shrink, on whether all have built the world, and the leader tells the
// newcomers. tests/model/growth.pml is the model of these steps.
#pragma once

#include "context/world.h"

namespace tutti {

// Where this rank's newcomers wait.
struct LobbyAddress {
  std::string text;    // Empty: it knows of none.
  bool lasts = false;  // It is in no member's process, and so the same for all of them.
};

// It blocks. `parent` is a group of `world`, and `copy` that of Groups::begin_growth. Either all members that are still
// there get the new world, or none does.
std::shared_ptr<World> grow_world(World& world, const Group& parent, const Group& copy, int leader, int count,
                                  const LobbyAddress& lobby);

}  // namespace tutti
