// What a message says about the call that sent it. The receiver compares it with its own before it uses any data.
#pragma once

#include <tutti/tutti.h>

#include <cstdint>
#include <cstring>
#include <exception>

#include "call/kind.h"

namespace tutti {

struct Signature {
  // Above them, `detail` has a digest of a user operator's item size.
  static constexpr uint32_t root_bits = 24;

  uint64_t sequence = 0;
  uint64_t count = 0;   // As passed. Where only two ranks know it, theirs; where all know all counts, the total.
  uint32_t detail = 0;  // The root, a digest of all the counts, or a tag.
  CallKind kind = CallKind::all_reduce;
  uint8_t type = 0;  // From `packed`.
  uint8_t op = 0;
  uint8_t on_device : 1 = 0;
  // How many collectives were refused before it, wrapped. One refusal may stand for several of a peer's calls.
  uint8_t refusals : 7 = 0;

  static_assert(TUTTI_TYPE_COUNT <= 16);
  static constexpr uint8_t packed(tutti_type_t labeled) { return static_cast<uint8_t>(labeled | labeled >> 12); }
  tutti_type_t plain_type() const { return type % 16; }
  int label() const { return type / 16; }

  uint32_t root() const { return detail % (1U << root_bits); }

  // In three words, rather than eight fields.
  bool operator==(const Signature& other) const { return std::memcmp(this, &other, sizeof other) == 0; }
};
static_assert(sizeof(Signature) == 24);

// Thrown by a link. The engine knows the group, and puts it into words.
struct SignatureMismatch : std::exception {
  SignatureMismatch(const Signature& expected, const Signature& received, int sender)
      : ours(expected), theirs(received), peer(sender) {}
  const char* what() const noexcept override { return "the calls of two ranks differ"; }
  Signature ours;
  Signature theirs;
  int peer;
};

}  // namespace tutti
