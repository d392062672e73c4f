// What travels between two socket plugins, and the sizes on which both must agree. Integers are in host order: a peer
// with another byte order fails the check of the handle's magic number.
//
// Each stream opens with a Hello from the connecting side, answered by that side's own token. After that, stream 0
// carries every Frame followed by its payload. A striped payload has only its first stripe there, and stripe i on
// stream i.
#pragma once

#include <tutti/net.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace tutti::tcp {

constexpr uint32_t magic_number = 0x54637001;  // The low byte is the version of this format.
constexpr uint32_t max_streams = 16;
constexpr size_t most_message_bytes = size_t{1} << 30;
constexpr size_t min_striped_bytes = 128 << 10;

using Token = std::array<uint8_t, 16>;

// Takes the same time wherever the tokens differ.
inline bool same_token(const Token& left, const Token& right) {
  unsigned difference = 0;
  for (size_t i = 0; i < left.size(); ++i) difference |= left[i] ^ right[i];
  return difference == 0;
}

struct Handle {
  uint32_t magic;
  uint32_t streams;  // This side's wish. The smaller of the two counts.
  Token token;
  std::array<uint8_t, 16> ip;
  uint16_t ip_version;  // 4 or 6; 0 on the connecting side, which does not listen.
  uint16_t port;
};

struct Hello {
  uint32_t magic;
  uint32_t stream;
  Token token;  // From the accepting side's handle.
};

struct Frame {
  std::byte header[TUTTI_NET_HEADER_BYTES];
  uint32_t payload_bytes;
  uint32_t check;  // payload_bytes ^ magic_number, so that a stream that is out of step is noticed.
};

static_assert(sizeof(Handle) == 44 && sizeof(Hello) == 24 && sizeof(Frame) == 48, "no padding goes on the wire");

// How a payload is spread over a connection's streams. No stripe of a striped payload is empty.
class Stripes {
 public:
  Stripes(size_t payload_bytes, size_t streams)
      : payload_bytes_(payload_bytes),
        count_(payload_bytes < min_striped_bytes ? 1 : streams),
        step_(count_ == 1 ? payload_bytes : payload_bytes / count_ / 64 * 64) {}

  size_t count() const { return count_; }
  size_t offset(size_t stripe) const { return stripe * step_; }
  size_t bytes(size_t stripe) const { return stripe + 1 == count_ ? payload_bytes_ - offset(stripe) : step_; }

 private:
  size_t payload_bytes_;
  size_t count_;
  size_t step_;
};

}  // namespace tutti::tcp
