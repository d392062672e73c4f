// A queue on which calls run in order while the caller goes on. Any thread may call.
#pragma once

#include <tutti/tutti.h>

#include <functional>
#include <memory>
#include <span>

#include "call/call.h"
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
  virtual void enqueue(Communicator& communicator, GroupHold hold, Call call, Sequencer::Entry& entry) = 0;
  virtual void enqueue(Communicator& communicator, GroupHold hold, std::span<const tutti_transfer_t> batch) = 0;

  // Only of a host stream. `ended` gets the first failure among the calls before it that was not thrown yet, or null.
  virtual void notify(const std::function<void(std::exception_ptr)>& /*ended*/) {
    fail(TUTTI_ERROR_ARGUMENT, "tutti_stream_notify needs a host stream. On a GPU, use its runtime's events.");
  }

  // Both throw the first failure among the calls that have ended since the last one was thrown.
  virtual bool test() = 0;
  virtual void wait() = 0;
};

// A stream for host buffers. The progress threads of its calls' ranks run it.
std::unique_ptr<Stream> make_host_stream();

}  // namespace tutti
