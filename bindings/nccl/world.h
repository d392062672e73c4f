// Unique ids, and the Tutti context that an init call makes from one. Any thread may call.
#pragma once

#include <tutti/tutti.h>

#include <memory>
#include <string>

#include "abi.h"

namespace tutti::nccl {

// Where the ranks of an init call meet.
struct Venue {
  std::string address;      // Of a tracker. Empty where the ranks are threads of this process.
  std::string secret;       // For threads, the name of their job. Empty: TUTTI_SECRET, or the key file.
  bool is_started = false;  // Otherwise rank 0 starts the tracker.
};

// Starts a tracker, unless NCCL_COMM_ID names the place for one.
UniqueId make_unique_id();
Venue venue_of(const UniqueId& id);
Venue make_venue_for_threads();
// Stops the tracker of an id that no rank will use, if it runs in this process.
void discard_unique_id(const UniqueId& id);

// One rank's context, shared by the communicator of an init call and all that are split or shrunk from it.
class World {
 public:
  // Waits for all ranks.
  World(const Venue& venue, int rank, int size);
  ~World() { tutti_context_destroy(context_); }
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  tutti_context_t context() const { return context_; }

 private:
  tutti_context_t context_ = nullptr;
};

}  // namespace tutti::nccl
