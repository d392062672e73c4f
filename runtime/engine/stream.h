// A queue on which calls run in order while the caller goes on. Any thread may call.
#pragma once

#include <tutti/tutti.h>

#include <memory>
#include <span>

#include "engine/call.h"
#include "engine/communicator.h"

namespace tutti {

// Keeps the group from being destroyed, for as long as it is held.
using GroupHold = std::shared_ptr<void>;

class Stream {
 public:
  // Completes the queued calls.
  virtual ~Stream() = default;

  virtual bool is_for_host() const { return true; }

  // The arguments have been checked.
  virtual void enqueue(Communicator& communicator, GroupHold hold, Call call) = 0;
  virtual void enqueue(Communicator& communicator, GroupHold hold, std::span<const tutti_transfer_t> batch) = 0;

  // Both throw the first failure among the calls that have ended since the last one was thrown.
  virtual bool test() = 0;
  virtual void wait() = 0;
};

// A stream for host buffers, with a thread of its own.
std::unique_ptr<Stream> make_host_stream();

}  // namespace tutti
