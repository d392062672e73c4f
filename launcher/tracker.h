// A tracker that runs in the `tutti` command, for `tutti tracker` and `tutti run`. Failures throw.
#pragma once

#include <tutti/tutti_tracker.h>

#include <memory>
#include <string>

namespace tutti::launcher {

struct TrackerDeleter {
  void operator()(tutti_tracker_t tracker) const { tutti_tracker_destroy(tracker); }
};
using Tracker = std::unique_ptr<tutti_tracker, TrackerDeleter>;

Tracker start_tracker(const tutti_tracker_config_t& config);
// The value for TUTTI_TRACKER.
std::string address_of(const Tracker& tracker);

}  // namespace tutti::launcher
