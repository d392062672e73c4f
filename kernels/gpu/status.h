// What one rank keeps for a group beside the data: a status page in pinned host memory, through which its kernels and
// its host talk, and a ledger in device memory, which only its kernels use. Both start as zeros.
//
// Everything that changes from call to call is counted here, so a launch holds nothing that a replay would have to
// change.
#pragma once

#include <cstddef>
#include <cstdint>

#include "gpu/call_sums.h"
#include "gpu/operand.h"
#include "gpu/signals.h"
#include "gpu/stamp.h"

namespace tutti::kernels::gpu {

// Each direction to each peer has a queue for each channel. Block b of a collective uses channel b.
constexpr uint32_t collective_channels = 32;
constexpr uint32_t transfer_channels = 16;
constexpr uint32_t channel_count = collective_channels + transfer_channels;

// It carries a call's first bytes, and so its short messages and the order of calls.
TUTTI_HOST_DEVICE bool is_first_channel(uint32_t channel) { return channel == 0 || channel == collective_channels; }

// What a kernel asks of its proxy. A queue has one slice under way at a time.
enum class Ask : uint8_t {
  send,     // Answered with a slot to fill, or once sent where the data is in the cell or at `from`.
  receive,  // Answered with where the data is.
  reduce,   // In the network. Answered with a slot to fill, or with `to` where that is given.
  filled,   // Answered once the slot is sent, or holds the network's result.
  release,  // The data has been taken out.
};

struct alignas(128) ProxyRequest {
  TUTTI_HOST_DEVICE static constexpr Field peer() { return {0, 32}; }
  TUTTI_HOST_DEVICE static constexpr Field channel() { return {32, 8}; }
  TUTTI_HOST_DEVICE static constexpr Field is_send() { return {40, 1}; }
  TUTTI_HOST_DEVICE static constexpr Field ask() { return {48, 8}; }

  uint64_t label;  // Its running number, from 1. Writing it publishes the rest.
  uint64_t what;
  Stamp stamp;
  // Where the plugin may use a buffer in place: its address, and the host's handle of its registration. Else 0.
  uint64_t from, from_registration;
  uint64_t to, to_registration;
};

constexpr uint32_t request_slots = 512;
constexpr uint32_t answer_flag = 1;

// A route that is neither of these is the address at which this rank maps the peer's queues.
constexpr uint64_t undecided_route = 0;
constexpr uint64_t proxy_route = 1;

struct PeerPage {
  struct QueueNote {
    Line answer;               // The proxy's. The kernel clears it before it asks.
    uint64_t wait;             // Not 0 while a kernel has waited for long, and different for each wait.
  } queues[2][channel_count];  // By whether it sends.
  struct TransferNote {
    uint64_t begun;  // Messages.
    Stamp waiting;
  } transfers[2];
  uint64_t route;
};

enum LoggedWord : uint32_t { logged_count, logged_detail, logged_position, logged_refusals, logged_words };
constexpr uint32_t logged_calls = 64;

// A PeerPage for each rank of the group follows it. A call that goes well waits for nothing here but its proxy.
struct StatusPage {
  // Written by the host.
  alignas(128) uint64_t is_closed;  // The group has failed, and a replay must not begin.
  uint64_t is_aborted;              // The network has let go of all buffers too. Every wait then ends.
  alignas(128) uint64_t taken_requests;

  // Written by kernels.
  alignas(128) uint64_t begun_calls;
  uint64_t ended_direct_calls;
  uint64_t completed_direct_calls;
  uint64_t completed_replays;
  uint64_t abandonment;  // Changes whenever a kernel ends without its result.
  uint64_t overlaps;     // Two collectives ran at the same time.
  uint64_t has_waits;    // Set again and again while any queue shows a wait. The host clears it.
  struct Disagreement {
    uint64_t peer_plus_one;  // Publishes the rest.
    Stamp ours;
    Stamp theirs;
  } disagreement;
  Line calls[logged_calls][logged_words];  // The latest collectives, flagged with their numbers.
  ShownSums sums;
  ProxyRequest requests[request_slots];
};

// Lets one launch at a time use the transfer queues of one direction to a peer.
struct Turnstile {
  uint64_t holder;  // The launch, above the count of its flows that have yet to end.
  uint64_t ended_tickets;
  uint64_t messages;
};

// Two Turnstiles for each rank of the group follow it.
struct Ledger {
  uint64_t calls;
  uint64_t completed_replays;
  uint64_t refusals;  // Set by the host, for replays.
  uint64_t abandonments;
  uint64_t disagreements;
  uint64_t shown_waits;
  uint64_t requests;
  uint64_t taken_requests;  // As last seen.
  uint64_t network_turn;
  // The fused calls that each block has ended, above a bit that is set during any collective.
  uint64_t blocks[collective_channels];
  uint64_t leaving_blocks[call_slots];
  OwnSums sums;
};

// What every kernel of a group takes.
struct GroupView {
  StatusPage* status;
  Ledger* ledger;
  uint32_t rank;
  uint32_t size;
};

// What both kernels for collectives take.
struct CollectiveOrder {
  Stamp stamp;             // Without the first word.
  uint64_t direct_number;  // Among the calls outside graphs, from 1. In a graph it and the next three are 0.
  uint64_t position;       // The number of the group's next call on the host.
  uint64_t refusals;
  uint32_t host_mark;
  uint32_t slot;  // Below call_slots.
  CallCount count;
};

}  // namespace tutti::kernels::gpu
