// What a GPU stream asks of a call beyond the usual checks, and which of its buffers others may use in place.
#pragma once

#include <span>

#include "call/call.h"
#include "device/shared_buffer.h"
#include "engine/communicator.h"

namespace tutti {

// A collective's buffers. Those of a batch are numbered as its transfers are.
enum Side : size_t { input_side, output_side };

// The shared buffers that hold all the data of a call's own.
class CallBuffers {
 public:
  void add(size_t index, device::BufferHold buffer) { buffers_.emplace(index, std::move(buffer)); }
  // Null where there is none.
  device::BufferHold find(size_t index) const;
  // As in ProxyRequest. Where it is not 0, the buffer is added to `held`.
  uint64_t registration_of(size_t index, net::Transport& network, std::vector<std::shared_ptr<const void>>& held) const;

 private:
  std::map<size_t, device::BufferHold> buffers_;
};

// Both throw an argument error, whose text lacks the call's name. A capture shares the buffers, where its graph can say
// when it ends.
CallBuffers check_for_device(const device::Device& device, Communicator& communicator, const Call& call,
                             bool is_captured);
CallBuffers check_for_device(const device::Device& device, Communicator& communicator,
                             std::span<const tutti_transfer_t> batch, bool is_captured);

// For a replay after its group's end.
Error error_for_late_replay();
// For a call whose kernel has not started by the timeout.
Error error_for_late_kernel(const Communicator& communicator);

}  // namespace tutti
