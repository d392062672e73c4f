// What a group handle stands for. It does not change after its creation, so any thread may read it.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "engine/communicator.h"
#include "support/handle_table.h"

namespace tutti {

class Groups;

class Group {
 public:
  Group(Groups& owner, Services& services, Membership membership);

  Groups& owner() const { return owner_; }
  const Membership& membership() const { return communicator_ ? communicator_->group() : outside_view_; }
  bool is_member() const { return communicator_ != nullptr; }

  // These throw where this rank is no member.
  Communicator& communicator() const {
    if (!communicator_) [[unlikely]]
      fail_as_outsider();
    return *communicator_;
  }
  int local_rank() const { return communicator_ ? local_rank_ : (fail_as_outsider(), 0); }
  int local_size() const { return communicator_ ? local_size_ : (fail_as_outsider(), 0); }

  // Only a group that came from a shrink has one.
  std::optional<uint64_t> shrink_point;
  // Its other members may have grown it without this rank. This alone can change.
  mutable std::atomic<bool> is_left_behind{false};

  // Both throw for a rank that is out of range. The second gives TUTTI_NO_RANK for one that is no member.
  int to_world_rank(int rank) const;
  int from_world_rank(int world_rank) const;

 private:
  [[noreturn]] void fail_as_outsider() const;

  Groups& owner_;
  const Roster& roster_;
  std::unique_ptr<Communicator> communicator_;
  Membership outside_view_;
  int local_rank_ = 0;
  int local_size_ = 0;
};

using GroupHandle = HandleTable<Group>::Handle;
using GroupPin = HandleTable<Group>::Pin;

// The groups of all contexts.
inline HandleTable<Group>& group_table() { return HandleTable<Group>::instance(); }

}  // namespace tutti
