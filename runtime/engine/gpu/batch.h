// Sends and receives on device buffers that progress together. A batch can be run any number of times.
#pragma once

#include <tutti/tutti.h>

#include <span>
#include <vector>

#include "engine/gpu/exchange.h"

namespace tutti {

class DeviceBatch {
 public:
  // The requests have been checked. A rank's sends to itself pair with its receives in order.
  DeviceBatch(Communicator& communicator, std::span<const tutti_transfer_t> requests);

  size_t bytes() const;

  // Once before each run.
  void take_positions(const Communicator& communicator);

  // For a stream's own thread, as run_device_collective.
  void run(Communicator& communicator, const Workplace& place) const;

 private:
  struct OwnCopy {
    std::byte* to;
    const std::byte* from;
    size_t bytes;
  };
  static void run_copy(const OwnCopy& copy, device::StageQueue& stages);

  std::vector<DeviceMessage> messages_;
  std::vector<OwnCopy> copies_;
};

}  // namespace tutti
