// What the two ends of a connection write into each other's memory. Both have the same byte order.
//
// Everything is an RDMA write whose immediate value is a Notice. A message is a Record in the receiver's ring of slots.
// A short payload follows its record. For a long one the record is an offer: the receiver answers with a Grant, and
// the sender writes stripes into the destination. Only records need credit, so unread messages hold up nothing else.
#pragma once

#include <tutti/net.h>

#include "support.h"

namespace tutti::ib {

constexpr uint32_t kMaxRequests = 16;
constexpr size_t kMaxMessageBytes = size_t{1} << 30;
constexpr size_t kSliceBytes = 1 << 20;
constexpr size_t kEagerBytes = 32 << 10;
constexpr size_t kLeastStripeBytes = 64 << 10;

constexpr size_t kSlotBytes = 1024;
constexpr uint32_t kSlots = 128;
constexpr uint32_t kCreditBatch = kSlots / 4;

struct alignas(64) Record {
  std::byte header[TUTTI_NET_HEADER_BYTES];
  uint32_t bytes;
  uint16_t is_offer;
  uint16_t send_index;  // Of an offer, as is first_lane.
  uint16_t first_lane;

  uint32_t slots() const { return (sizeof(Record) + (is_offer ? 0 : bytes) + kSlotBytes - 1) / kSlotBytes; }
};
constexpr size_t kMaxRecordBytes = sizeof(Record) + kEagerBytes;
static_assert(kMaxRecordBytes / kSlotBytes + 1 + kCreditBatch <= kSlots, "withheld credit must not stall the sender");

struct Grant {
  uint64_t address;
  uint32_t receive_index;
  uint32_t keys[kMaxRails];
};

// A record that starts near the end of a ring runs on past it, so that every payload is in one piece.
struct alignas(64) Ring {
  std::byte bytes[kSlots * kSlotBytes + kMaxRecordBytes];

  static size_t offset_of(uint32_t slot) { return slot % kSlots * kSlotBytes; }
  Record& at(uint32_t slot) { return *reinterpret_cast<Record*>(bytes + offset_of(slot)); }
};

// One end's registered memory.
struct Mailbox {
  Ring inbox;
  Ring outbox;                         // Mirrors the peer's inbox, so that the same credit frees both.
  Grant grants_in[kMaxRequests];       // By send index.
  Grant grants_out[kMaxRequests];      // By receive index.
  std::byte discard[sizeof(ibv_grh)];  // For bytes that the adapter must put somewhere.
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
static_assert(sizeof(Notice) == 4 && kMaxRequests <= 16);

// Each notice uses up a posted receive. These cover all that a peer can send unanswered, so it never has to wait.
constexpr int kStripeReceives = kMaxRequests;
constexpr int kControlReceives = kSlots + kSlots / kCreditBatch + kMaxRequests + kStripeReceives + 1;
constexpr int kSendDepth = 64;

// For one port's queue pairs and its loopback.
constexpr int completions_for(int queue_pairs) {
  return kControlReceives + (queue_pairs + 1) * (kSendDepth + kStripeReceives);
}

}  // namespace tutti::ib
