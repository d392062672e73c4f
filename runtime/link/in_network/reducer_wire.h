// What a leader and a reducer say to each other on their TCP connection. Pure: bytes in, bytes out.
//
//   leader:  Greeting
//   reducer: Greeting
//   leader:  Join, and after the welcome a ShardHeader and the shard for each message
//   reducer: frames
//
// Where the Join asks for it, all that follows the frame `encryption` is encrypted, in both directions.
//
// The leader proves TUTTI_SECRET first, so that a stranger gets nothing to test guesses against. A rail's name is a
// public key, with which each leader signs: neither the reducer nor another job learns how to join the rail.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "support/cipher.h"
#include "support/clock.h"
#include "support/error.h"
#include "support/secret.h"

namespace tutti::reducer {

inline constexpr uint32_t greeting_magic = 0x64657274;
inline constexpr uint32_t wire_version = 2;

// A reducer combines a shard in slices of this size, so a leader must send that much without waiting for a result.
inline constexpr size_t slice_bytes = size_t{64} << 10;
inline constexpr uint32_t most_terms = 1 << 24;
inline constexpr size_t most_note_bytes = 1024;
inline constexpr Duration heartbeat_period = 200ms;

// The same in every version.
struct Greeting {
  uint32_t magic = greeting_magic;
  uint32_t version = wire_version;
  Nonce nonce{};
};

// What makes the proofs of one connection worthless on another.
struct Challenge {
  Nonce of_leader{};
  Nonce of_reducer{};
};

using RailName = std::array<uint8_t, 32>;

// The place that a leader asks for.
struct Seat {
  uint32_t place = 0;
  uint32_t leaders = 0;
  uint32_t own_terms = 0;
  uint32_t total_terms = 0;
  std::array<char, 112> name{};  // Padded with zeros.
};

struct Join {
  Seat seat;
  uint32_t encrypts = 0;
  RailName rail{};
  std::array<uint8_t, 64> rail_signature{};
  Proof proof{};
};

struct ShardHeader {
  uint64_t message_bytes = 0;
  uint64_t shard_bytes = 0;
  int32_t type = 0;
  int32_t op = 0;

  bool operator==(const ShardHeader&) const = default;
};

enum class FrameKind : uint32_t {
  result,      // The next slice.
  heartbeat,   // The reducer is waiting for other leaders.
  welcome,     // All leaders have joined. It holds the reducer's proof.
  failure,     // It holds an Error, and nothing follows.
  encryption,  // The leader has a seat.
};

struct FrameHeader {
  FrameKind kind = FrameKind::result;
  uint32_t bytes = 0;
};

// From the text of TUTTI_SECRET.
Secret key_of(std::string_view secret);

Join make_join(const Seat& seat, const Secret& key, const Secret& rail_key, const Challenge& challenge,
               bool encrypts = false);
// The key that the leader has proven. Throws the refusal where it knows none of the keys, does not hold the rail's
// key, or asks for a seat that cannot be.
Secret check_join(const Join& join, std::span<const Secret> keys, const Challenge& challenge);
Proof welcome_proof(const Secret& key, const Challenge& challenge);
Cipher cipher_for(const Secret& key, const Challenge& challenge, bool is_leader);

// A frame other than a result.
std::string make_note(FrameKind kind, std::string_view body = {});
std::string failure_note(const Error& error);

}  // namespace tutti::reducer
