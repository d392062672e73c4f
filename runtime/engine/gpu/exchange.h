// Moves messages between device memory and links. For a stream's own thread.
//
// A message goes in slices. Each direction of each link is a route with two slots: while the link works on one, the GPU
// packs or unpacks the other. Routes never wait for each other, so bounded staging memory cannot deadlock them.
//
// The sender takes the first of these ways that is open, and the receiver follows:
//   1. The peer's GPU reads the whole message where it lies.
//   2. The peer's GPU reads each slice from a slot in device memory.
//   3. The plugin reads each slice where it lies.
//   4. Each slice passes through a slot in pinned host memory.
// A plugin that can do so also writes plain receives straight into a shared buffer.
#pragma once

#include <span>
#include <vector>

#include "device/stage_queue.h"
#include "engine/gpu/arguments.h"

namespace tutti {

// The memory that a staged call works with.
struct Workplace {
  device::StageQueue& stages;
  const CallBuffers& buffers;
};

// Its addresses are the device's, and its position is that of its first slice. On the link, each slice is a transfer of
// its own.
using DeviceMessage = Transfer;

// Gives the message's slices their places in its link's order. It must then be run, unless the group fails.
void take_positions(DeviceMessage& message, int group_size);

class DeviceExchange {
 public:
  DeviceExchange(Communicator& communicator, const Workplace& place, const device::Arithmetic& arithmetic);

  // Blocks until the links have moved everything. The last stages may still be running.
  void run(std::span<const DeviceMessage> messages);

  // As give_up_now.
  [[noreturn]] void give_up(const Signature& call);

 private:
  struct Route {
    std::span<const DeviceMessage* const> waiting;  // The first may have been begun.
    size_t next_slice = 0;
  };
  struct Slot {
    const DeviceMessage* message = nullptr;
    size_t offset = 0;              // Of the slice in the message,
    size_t staging_offset = 0;      // and in the staging memory.
    device::StageNumber stage = 0;  // The last one that uses the slot.
    DeviceSide side;
    bool is_whole = false;  // The slice stands for all of its message.
    bool is_reading_view = false;
  };

  void lay_out_routes(std::span<const DeviceMessage> messages);
  bool advance(size_t slot_index);
  void load_slice(Route& route, size_t slot_index);
  void load_send(Slot& slot, Transfer& transfer);
  void read_view(Slot& slot, const Transfer& transfer);
  void unpack(Slot& slot, size_t first_byte, const std::byte* source, size_t bytes);
  void pass_other_slices(size_t slot_index);

  const device::SharedBuffer* buffer_of(const std::byte* data, size_t bytes) const;
  uint64_t view_for(int peer, const std::byte* data, size_t bytes) const;
  tutti_net_memory_t* registration_for(const DeviceMessage& message, const std::byte* data, size_t bytes) const;

  Communicator& communicator_;
  device::StageQueue& stages_;
  const CallBuffers& buffers_;
  device::Arithmetic arithmetic_;
  size_t slice_bytes_;

  std::vector<const DeviceMessage*> by_route_;
  std::vector<Route> routes_;
  std::vector<Slot> slots_;
  std::vector<Transfer> transfers_;  // One for each slot, done while it is empty.
};

}  // namespace tutti
