// Why a rank is no longer there.
#pragma once

#include "support/clock.h"
#include "support/error.h"

namespace tutti {

// For so long a lost connection is made again and again, before its rank counts as unreachable.
inline constexpr Duration patience_with_refusals = 10s;

struct Departure {
  enum class Kind {
    finalized,
    // From another host these two can be the network's doing after all. They fail calls, and prove nothing.
    died,         // It had a connection to this rank, and its process has ended without a goodbye.
    exited,       // Either of the above: its host says that it is not there.
    unreachable,  // It may still be running.
  };
  Kind kind;
  Error cause;  // A phrase that follows the rank's name, such as "has finalized".
  // Its goodbye, or its launcher, says that it has never voted for going on without this rank.
  bool has_kept_this_rank = false;
};

}  // namespace tutti
