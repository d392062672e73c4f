// The members' side of tutti_group_grow. They and the newcomers go through init together, which makes a new world.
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
