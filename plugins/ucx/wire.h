// What two ends of a connection tell each other. Both have the same byte order.
#pragma once

#include <tutti/net.h>

#include <cstdint>

namespace tutti::ucx {

constexpr uint32_t magic_number = 0x31'58'55'54;  // "TUX1"
constexpr unsigned active_message_id = 0;

// The worker's address follows it.
struct Handle {
  uint32_t magic;
  uint32_t connection_id;
  uint64_t address_bytes;
};

enum class Kind : uint32_t {
  hello,            // One on each lane: the sender's UCP endpoint works.
  message,          // Numbered, because UCP does not promise to keep active messages in order.
  awaited_message,  // Its send finishes only with a receipt.
  receipt,          // Says nothing but `arrived`.
  confirmation,     // The payload of rendezvous message `number` was fetched while its buffer was still valid.
  goodbye,          // Numbered and awaited. Nothing follows it.
  hang_up,          // On the side lane: the sender has closed, and whatever has not arrived never will.
};

// The header of every active message. Numbers wrap.
struct Frame {
  uint32_t connection_id;  // At the receiver.
  Kind kind;
  uint32_t number;
  uint32_t arrived;  // How many of the receiver's numbered frames have reached the sender.
};

struct MessageFrame {
  Frame frame;
  unsigned char header[TUTTI_NET_HEADER_BYTES];
};

inline bool is_before(uint32_t number, uint32_t other) { return static_cast<int32_t>(number - other) < 0; }

}  // namespace tutti::ucx
