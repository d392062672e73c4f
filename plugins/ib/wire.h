// What the two ends of a connection write into each other's memory. Both have the same byte order.
//
// Everything is an RDMA write whose immediate value is a Notice. A message is a Record in the receiver's ring of slots.
// A short payload follows its record. For a long one the record is an offer: the receiver answers with a Grant, and
// the sender writes stripes into the destination. Only records need credit, so unread messages hold up nothing else.
#pragma once

#include <tutti/net.h>

#include "support.h"

namespace tutti::ib {

constexpr uint32_t most_requests = 16;
constexpr size_t most_message_bytes = size_t{1} << 30;
constexpr size_t best_slice_bytes = 1 << 20;
constexpr size_t eager_bytes = 32 << 10;
constexpr size_t least_stripe_bytes = 64 << 10;

constexpr size_t slot_bytes = 1024;
constexpr uint32_t slot_count = 128;
constexpr uint32_t credit_batch = slot_count / 4;

struct alignas(64) Record {
  std::byte header[TUTTI_NET_HEADER_BYTES];
  uint32_t bytes;
  uint16_t is_offer;
  uint16_t send_index;  // Of an offer, as is first_lane.
  uint16_t first_lane;

  size_t written_bytes() const { return sizeof(Record) + (is_offer ? 0 : bytes); }
  uint32_t slots() const { return (written_bytes() + slot_bytes - 1) / slot_bytes; }
};
constexpr size_t max_record_bytes = sizeof(Record) + eager_bytes;
static_assert(max_record_bytes / slot_bytes + 1 + credit_batch <= slot_count,
              "withheld credit must not stall the sender");

struct Grant {
  uint64_t address;
  uint32_t receive_index;
  uint32_t keys[max_rails];
};

// A record that starts near the end of a ring runs on past it, so that every payload is in one piece.
struct alignas(64) Ring {
  std::byte bytes[slot_count * slot_bytes + max_record_bytes];

  static size_t offset_of(uint32_t slot) { return slot % slot_count * slot_bytes; }
  Record& at(uint32_t slot) { return *reinterpret_cast<Record*>(bytes + offset_of(slot)); }
};

// One end's registered memory.
struct Mailbox {
  Ring inbox;
  Ring outbox;                          // Mirrors the peer's inbox, so that the same credit frees both.
  Grant grants_in[most_requests];       // By send index.
  Grant grants_out[most_requests];      // By receive index.
  std::byte discard[sizeof(ibv_grh)];   // For bytes that the adapter must put somewhere.
  uint8_t has_joined, peer_has_joined;  // A side that has been greeted writes its first into the peer's second.
};

struct Notice {
  enum Kind : uint16_t {
    record,
    credit,   // value: slots freed.
    grant,    // value: send index.
    stripe,   // value: receive index.
    goodbye,  // value: a bit for each send index that was granted but has not arrived in full.
  };
  Kind kind;
  uint16_t value;
};
static_assert(sizeof(Notice) == 4 && most_requests <= 16);

// Each notice uses up a posted receive. These cover all that a peer can send unanswered, so it never has to wait.
constexpr int stripe_receives = most_requests;
constexpr int control_receives = slot_count + slot_count / credit_batch + most_requests + stripe_receives + 1;
constexpr int send_depth = 64;

// For one port's queue pairs and its loopback.
constexpr int completions_for(int queue_pairs) {
  return control_receives + (queue_pairs + 1) * (send_depth + stripe_receives);
}

}  // namespace tutti::ib
