// The queues between GPUs that map each other. Each rank has an inbox for every other member on its host, in device
// memory that they write to. All but the slots start as zeros.
//
// Every slice takes the queue's next cell, whose lines carry the slice's number as their flag. A short slice is in the
// cell too, and needs no fence. A longer one is in a slot.
#pragma once

#include "gpu/status.h"

namespace tutti::kernels::gpu {

constexpr uint32_t queue_cells = 8;
constexpr uint32_t queue_slots = 2;
constexpr uint32_t cell_lines = 64;
constexpr uint32_t short_slice_bytes = cell_lines * sizeof(uint64_t);

struct Queue {
  // Written by the peer.
  struct alignas(128) Cell {
    Line stamp[Stamp::word_count];
    Line data[cell_lines];
  } cells[queue_cells];
  alignas(128) uint64_t consumed;  // Of the owner's slices to the peer.
  uint64_t probe;

  alignas(128) uint64_t sent;
  uint64_t received;
};

// Where things are in a rank's shared memory. It is the same on all members of a host.
struct InboxLayout {
  size_t slots_offset;
  uint32_t slot_bytes;

  TUTTI_HOST_DEVICE static size_t queue_offset(uint32_t inbox, uint32_t channel) {
    return (size_t{inbox} * channel_count + channel) * sizeof(Queue);
  }
  TUTTI_HOST_DEVICE size_t slot_offset(uint32_t inbox, uint32_t channel, uint64_t number) const {
    return slots_offset + ((size_t{inbox} * channel_count + channel) * queue_slots + number % queue_slots) * slot_bytes;
  }
};

// The longest slice through a proxy.
constexpr uint32_t proxy_slot_bytes = 512 << 10;

// What a kernel needs to use its queues.
struct QueueView {
  uint8_t* inboxes;
  InboxLayout layout;
  uint32_t proxy_cell_bytes;  // Up to this length, a slice on a first channel goes without asking for a slot.
};

// The way to one peer.
struct Route {
  uint64_t inboxes;  // The peer's, or proxy_route. Where it is undecided_route, the status page will tell.
  uint8_t* cell;     // For a short slice through the proxy.
  uint32_t peer;
  uint16_t own_inbox;   // Among the peer's,
  uint16_t peer_inbox;  // and the peer's among this rank's.
};

}  // namespace tutti::kernels::gpu
