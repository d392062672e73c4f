// How a call enters its group, and what becomes of one that fails on the way in.
#pragma once

#include "api/boundary.h"

namespace tutti {

// A group that is held for the length of an API call.
class HeldGroup {
  GroupPin pin_;

 public:
  [[gnu::always_inline]] explicit HeldGroup(tutti_group_t handle)
      : pin_(pin_group(handle)), group(*pin_), communicator(group.communicator()) {}

  // For a call that outlasts the API call.
  GroupHold share() const { return std::allocate_shared<GroupPin>(PoolAllocator<GroupPin>(), pin_.for_any_thread()); }

  const Group& group;
  Communicator& communicator;
};

// Call these in a catch block. They throw the failure with the call's name and rank.
// A collective without a place uses up its number. It does so in a group that has failed too, whose graphs still
// replay.
[[noreturn]] void refuse_collective(Communicator& communicator, Sequencer::Entry& entry, CallKind kind);
// Transfers have no number, so they fail the group.
[[noreturn]] void refuse_transfers(Communicator& communicator, const char* name);

}  // namespace tutti
