// A staged call, from its launch until it has run, or for as long as a graph may replay it.
//
// A call takes its place in its group's order when it is made, like any other. A replay can take its place only when it
// runs, and a later call on the same stream must not get in front of it. So while any staged call of a group is without
// a place, new ones also take theirs when they run, though never before one that was made earlier.
#pragma once

#include <functional>
#include <optional>
#include <variant>

#include "engine/gpu/batch.h"
#include "engine/gpu/outputs.h"
#include "engine/stream.h"

namespace tutti {

// Holds a group again, or gives null where it has been destroyed.
using GroupFinder = std::function<GroupHold()>;

class DeviceJob {
 public:
  struct Work {
    std::variant<Call, DeviceBatch> call;
    CallBuffers buffers;
    FloatOutputs outputs;

    // How many launches it is worth, each of which lets it wait once without a kernel.
    uint32_t launches(const Communicator& communicator) const;
  };

  // A job that runs once.
  DeviceJob(Communicator& communicator, GroupHold hold, Work work);
  // A captured job. It does not keep its group from being destroyed.
  DeviceJob(Communicator& communicator, GroupFinder finder, Work work);

  // These two are only for a job that runs once. From here on it must be run, even after its group has failed.
  // A batch has no entry.
  void admit(Sequencer::Entry* entry) noexcept;
  Communicator& communicator() const { return communicator_; }

  const FloatOutputs& outputs() const { return work_.outputs; }

  // Whether this job comes first in the order of the group of one that was made later.
  bool goes_before(const DeviceJob& later) const {
    return (has_place_ || later.place_in_queue_) && &communicator_ == &later.communicator_;
  }

  // For the stream's thread. Where the group has failed it posts no stage, and so needs no kernel.
  void run(device::StageQueue& stages);

 private:
  void take_place() noexcept;

  Communicator& communicator_;
  GroupHold hold_;
  GroupFinder finder_;
  Work work_;
  std::shared_ptr<void> unplaced_;
  std::shared_ptr<void> replayable_;
  std::optional<uint64_t> place_in_queue_;
  bool has_place_ = false;
  Ticket ticket_;
};

}  // namespace tutti
