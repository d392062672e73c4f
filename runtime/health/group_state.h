// Who is in a group, and whether it has failed. Any thread may read it; Health changes it.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/error.h"

namespace tutti {

struct Membership {
  uint64_t id = 0;  // The same on all members, and never that of another group.
  std::string name;
  std::vector<int> world_ranks;
  int rank = TUTTI_NO_RANK;  // This rank's place in world_ranks.

  int size() const { return static_cast<int>(world_ranks.size()); }
  int world_rank_of(int group_rank) const { return world_ranks[static_cast<size_t>(group_rank)]; }
};

class GroupState : public Membership {
 public:
  explicit GroupState(Membership membership) : Membership(std::move(membership)) {}

  // Acquire: pairs with the release in Health::record().
  bool has_failed() const { return failed_.load(std::memory_order_acquire); }
  // Throws the first cause, if there is one.
  void check() const {
    if (has_failed()) [[unlikely]]
      throw_cause();
  }
  [[noreturn]] void throw_cause() const { throw Error(*cause_); }

 private:
  friend class Health;

  std::atomic<bool> failed_{false};
  std::optional<Error> cause_;
};

}  // namespace tutti
