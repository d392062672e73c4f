// What travels between two socket plugins, and the sizes on which both must agree. Integers are in host order: a peer
// with another byte order fails the check of the handle's magic number.
//
// Each stream opens with a Hello from the connecting side and an Answer. Those that the connecting side keeps then get
// a Choice. After that, stream 0 carries every Frame followed by its payload. Of a striped payload it carries the
// Stripes and the first stripe, and stream i carries stripe i.
#pragma once

#include <tutti/net.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace tutti::tcp {

constexpr uint32_t magic_number = 0x54637002;  // The low byte is the version of this format.
constexpr uint32_t max_streams = 16;
constexpr uint32_t max_addresses = 8;
constexpr size_t most_message_bytes = size_t{1} << 30;
constexpr size_t min_striped_bytes = 128 << 10;

using Token = std::array<uint8_t, 16>;

// Takes the same time wherever the tokens differ.
inline bool same_token(const Token& left, const Token& right) {
  unsigned difference = 0;
  for (size_t i = 0; i < left.size(); ++i) difference |= left[i] ^ right[i];
  return difference == 0;
}

struct OfferedAddress {
  std::array<uint8_t, 16> ip;
  uint16_t port;       // 0 on the connecting side, which does not listen.
  uint8_t ip_version;  // 4 or 6.
  uint8_t prefix_bits;
  uint16_t interface;  // The same for the addresses of one interface.
  uint16_t streams;    // This side's wish. The smaller of the two counts.
};

struct Handle {
  uint32_t magic;
  uint16_t address_count;
  uint16_t known_address;  // The one that the peer is known to reach.
  Token token;
  std::array<OfferedAddress, max_addresses> addresses;  // Best first.
};

struct Hello {
  uint32_t magic;
  Token token;  // From the accepting side's handle.
};

struct Answer {
  Token token;       // From the connecting side's handle.
  uint32_t rest_ms;  // For how long the accepting side would rather do without this rail.
};

struct Choice {
  uint8_t stream;
  uint8_t streams;
  uint8_t rails;
  uint8_t has_fallback;
  uint32_t check = sum();

  uint32_t sum() const { return magic_number ^ (((stream * 256U + streams) * 256U + rails) * 256U + has_fallback); }
};

struct Frame {
  std::byte header[TUTTI_NET_HEADER_BYTES];
  uint32_t payload_bytes;
  uint32_t check;  // payload_bytes ^ magic_number, so that a stream that is out of step is noticed.
};

// The bytes of a payload on each stream, in the payload's order. Any may be 0.
using Stripes = std::array<uint32_t, max_streams>;

// What goes before a payload. Only a striped one has the stripes.
struct Preamble {
  Frame frame;
  Stripes stripes;
};

static_assert(sizeof(Handle) == 216 && sizeof(Hello) == 20 && sizeof(Answer) == 20 && sizeof(Choice) == 8 &&
                  sizeof(Frame) == 48 && sizeof(Preamble) == 112,
              "no padding goes on the wire");

}  // namespace tutti::tcp
