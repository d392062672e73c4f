// What a GPU stream asks of a call beyond the usual checks, and which of its buffers others may use in place.
#pragma once

#include <span>

#include "call/call.h"
#include "device/shared_buffer.h"
#include "engine/communicator.h"

namespace tutti {

// The shared buffers that a call's data lies in.
class CallBuffers {
 public:
  void add(device::BufferHold buffer);
  // Null where none holds all these bytes.
  const device::SharedBuffer* find(const std::byte* data, size_t bytes) const;

 private:
  std::vector<device::BufferHold> buffers_;
};

// Both throw an argument error, whose text lacks the call's name. A capture shares the buffers, where its graph can say
// when it ends.
CallBuffers check_for_device(const device::Device& device, Communicator& communicator, const Call& call,
                             bool is_captured);
CallBuffers check_for_device(const device::Device& device, Communicator& communicator,
                             std::span<const tutti_transfer_t> batch, bool is_captured);

bool can_wait_in_stream(const device::Device& device, const Communicator& communicator);

// For a replay after its group's end.
Error error_for_late_replay();
// For a call whose kernel has not started by the timeout.
Error error_for_late_kernel(const Communicator& communicator);

}  // namespace tutti
